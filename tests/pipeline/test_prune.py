"""What pruning frees, what it must leave, and what happens to work that meets it."""

from datetime import timedelta

import pytest

from functions import release_steps
from nestling.aws.object_versions import list_versions
from nestling.core.errors import ConflictError, NestlingError
from nestling.core.runs.run import RememberedRun
from nestling.core.runs.steps import Step
from nestling.core.storage.documents import now
from nestling.core.storage.layout import ProjectKeys, RunKeys, S3Uri
from nestling.pipeline.operations import prune as choice
from nestling.pipeline.operations import prune as pruning
from nestling.pipeline.operations.prune import prune
from nestling.pipeline.release import decisions
from nestling.pipeline.train import control, records
from tests.api.records import add_evaluated_run, add_run
from tests.pipeline.conftest import CONTEXT
from tests.pipeline.uploads import answer_with, planned


class Project:
    def __init__(self, services, name="p"):
        self.services, self.bucket, self.name, self.count = services, services.bucket, name, 0

    def run(self, passes=True, **fields):
        """One that has ended, and has been tracked."""
        self.count += 1
        triples = [(c, c if passes else "?", None) for c in "ab" for _ in range(30)]
        run = add_evaluated_run(self.services, self.name, triples, number=self.count)
        keys = RunKeys(run.id)
        for key in (keys.neo_input, keys.known, keys.split("test", ".npy"), keys.split("test", ".jsonl")):
            self.bucket.put(key, b"x" * 1000)
        run.tracking.covers, run.tracking.step = run.finished, Step(name="track", status="skipped")
        return self.change(run, tracking=run.tracking, **fields)

    def change(self, run, **fields):
        return self.services.runs.update(run.id, lambda r: [setattr(r, *each) for each in fields.items()])

    def decide(self, run, approval):
        decisions.decide(self.services, self.name, run.version, approval, by="test")

    def release(self, run, status="live"):
        """Returns its artifact's key."""

        def add(history):
            release = history.open_release(run.version)
            release.run, prefix = run.id, ProjectKeys(self.name).release(release.number)
            release.artifact = self.bucket.uri(f"{prefix}artifact/model.tar.gz")
            for name in ("artifact/model.tar.gz", "compiled/model.tar.gz", "report/verification.json"):
                self.bucket.put(prefix + name, b"x" * 1000)
            if status != "running":
                release.finish(status)

        self.decide(run, "approved")
        return S3Uri.parse(self.services.projects.update_history(self.name, add).releases[-1].artifact).key

    def stored(self, prefix=""):
        return list_versions(self.services.clients, self.bucket.name, prefix)

    def has(self, *places):
        return [bool(self.stored(S3Uri.parse(p).key if p.startswith("s3://") else p)) for p in places]

    def prune(self):
        return prune(self.services, self.name, remove=True)


@pytest.fixture
def p(services):
    return Project(services)


def test_a_preview_changes_nothing_and_says_exactly_what_is_then_freed(p):
    declined, _ = p.run(passes=False), p.run()
    p.bucket.put(RunKeys(declined.id).neo_input, b"a second version")
    before = p.stored()
    preview = prune(p.services, "p")
    assert p.stored() == before

    done = p.prune()
    gone = set(before) - set(p.stored())
    gone = {version for version in gone if version.key != RunKeys(declined.id).record}  # It is only marked.
    assert (done.items, done.removed) == (preview.items, True)
    assert (done.bytes, done.objects) == (sum(version.size for version in gone), len(gone))
    assert {version.key.removeprefix(RunKeys(declined.id).prefix) for version in gone} == {
        *("training/job/output/model.tar.gz", "evaluation/neo/model.tar.gz"),
        *("evaluation/known.tar", "test/test.npy"),
    }
    assert p.prune().items == []


def test_only_rejected_versions_lose_their_models_but_not_the_live_one_or_the_one_before(p):
    once_live, old, before, live, pending, newest = runs = [p.run() for _ in range(6)]
    replaced, returnable = p.release(once_live), p.release(once_live)
    artifacts = [replaced, returnable, *map(p.release, (old, before, live)), p.release(pending, "failed")]
    for run in (old, before, live, newest):
        p.decide(run, "rejected")
    p.prune()
    assert p.has(*(run.model for run in runs)) == [True, False, True, True, True, True]
    assert p.has(*artifacts) == [False, True, False, True, True, False]
    left = {version.key.split("/", 3)[3] for version in p.stored("releases/")}
    assert left == {"artifact/model.tar.gz", "report/verification.json"}
    assert [run.id for run in p.services.runs.newest_first("p") if run.pruned] == [old.id]


def test_a_model_stays_in_the_folder_of_the_run_that_trained_it_whoever_uses_it(p):
    trainer, parent, first, unused = runs = [p.run(passes=False) for _ in range(4)]
    p.run(model=trainer.model, trained_by=trainer.id)
    Project(p.services, "other").run(model=parent.model)
    p.run(passes=False, reused=first.id, model=first.model)
    p.prune()
    assert p.has(*(run.model for run in runs)) == [True, True, True, False]
    assert control.register_anyway(p.services, first.id, by="a", reason="b").status == "running"
    with pytest.raises(ConflictError, match=f"{unused.id} was pruned"):
        control.register_anyway(p.services, unused.id, by="a", reason="b")


def test_a_kept_run_loses_only_its_checkpoints_and_its_other_trials_models(p):
    keys = RunKeys((run := p.run()).id)
    spare = [f"{keys.training}trial-2/output/model.tar.gz", f"{keys.checkpoints}epoch-1"]
    for key in (*spare, f"{keys.training}trial-2/output/output.tar.gz"):
        p.bucket.put(key, b"x")
    # Its earlier version is all that can bring back a file that was deleted by mistake.
    p.services.clients["s3"].delete_object(Bucket=p.bucket.name, Key=S3Uri.parse(run.model).key)
    before = p.stored()
    p.prune()
    assert {version.key for version in set(before) - set(p.stored())} == set(spare)


def test_earlier_versions_are_freed_but_not_those_that_records_are_rebuilt_from(p):
    deleted, _, keys = p.run(passes=False), p.run(), ProjectKeys("p")
    kept = [keys.ledger, "images/p/a.jpg", "manifests/p/a.csv", "code/0/a", "overrides/a.toml"]
    replaced = ["cache/a.npy", "evaluations/p/r/e/output/result.json"]
    for key in (*kept, *replaced) * 2:
        p.bucket.put(key, key.encode())
    for key in (*p.bucket.keys(RunKeys(deleted.id).prefix), keys.ledger, "cache/pictures.tar"):
        p.services.clients["s3"].delete_object(Bucket=p.bucket.name, Key=key)
    before = [p.stored(key) for key in (*kept, RunKeys(deleted.id).record)]
    prune(p.services, remove=True)
    assert [p.stored(key) for key in (*kept, RunKeys(deleted.id).record)] == before
    assert [len(p.stored(key)) for key in (*replaced, "cache/pictures.tar")] == [1, 1, 0]
    assert {version.key for version in p.stored(RunKeys(deleted.id).prefix)} == {RunKeys(deleted.id).record}


def test_one_projects_pruning_leaves_a_project_whose_name_goes_on_from_it(p):
    other = Project(p.services, "p-2")
    p.bucket.put(f"{RunKeys(other.run(passes=False).id).checkpoints}epoch-1", b"x")
    other.run(), p.run()
    assert p.prune().items == []


def test_a_batch_goes_once_it_has_ended_and_been_read(p, monkeypatch):
    p.run()
    for batch in ("0000000a", "0000000b"):
        for name in ("inputs.json", "answers/a.jpg.out", "answers/line\nbreak.jpg.out"):
            p.bucket.put(f"batches/p/{batch}/{name}", b"{}")
    running = p.services.stack.resource("p", "batch", "0000000b", "1")
    answer_with(p.services, ListModels=lambda _: {"Models": [{"ModelName": running}]})
    assert p.prune().items == []
    monkeypatch.setattr(choice, "now", lambda: now() + timedelta(hours=2))
    assert [(item.name, item.bytes) for item in p.prune().items] == [("batch 0000000a", 6)]
    assert p.has("batches/p/0000000a/", "batches/p/0000000b/") == [False, True]


def test_work_that_is_under_way_keeps_what_it_reads_and_writes(p):
    baseline, releasing, untracked, _ = p.run(), p.run(), p.run(passes=False), p.run()
    p.change(untracked, finished=now())
    running = p.change(add_run(p.services, "p", status="running"), baseline=baseline.version)
    p.bucket.put(f"{RunKeys(running.id).checkpoints}epoch-1", b"x")
    p.release(releasing, "running")
    for run in (baseline, releasing):
        p.decide(run, "rejected")
    assert p.prune().items == []


def test_a_failed_run_keeps_its_work_until_a_later_one_has_a_verdict_and_then_starts_again(p):
    failed = p.run(passes=False, status="failed")
    assert p.prune().items == []
    p.run()
    assert [item.name for item in p.prune().items] == [f"run {failed.id}"]
    again = control.retry(p.services, failed.id)
    assert ({step.status for step in again.steps}, again.model, again.pruned) == ({"pending"}, None, None)


def test_the_same_upload_trains_again_once_its_earlier_run_has_been_pruned(services):
    birds = Project(services, "birds")
    earlier, plan = birds.run(passes=False), records.plan_of(services, planned(services))
    services.bucket.write(ProjectKeys("birds").result(plan.fingerprint), RememberedRun(run=earlier.id))
    assert planned(services).reused == earlier.id
    birds.change(earlier, pruned=now())
    assert planned(services).status == "running"


def test_a_pruned_version_is_refused_and_an_approval_from_elsewhere_fails_its_release(p):
    rejected, _ = p.run(), p.run()
    p.decide(rejected, "rejected")
    p.prune()
    with pytest.raises(ConflictError, match=r"was pruned.*nestling run"):
        p.decide(rejected, "approved")
    p.services.registry.set_approval(p.services.registry.version("p", 1), "approved", "")
    decisions.reconcile(p.services, "p")
    event = {"action": "compile", "project": "p", "release": 1, "execution": 1}
    assert release_steps.handler(event, CONTEXT)["next"] == "Failed"
    assert "was pruned" in p.services.projects.history("p").releases[0].reasons[0]


def approve(p, run):
    p.decide(run, "approved")


def register(p, run):
    control.register_anyway(p.services, run.id, by="a", reason="b")


def begin_the_same(p, run):
    """A run that may already have chosen the model, and has not yet recorded that."""
    new = add_run(p.services, "p", 50, "running")
    p.bucket.write(RunKeys(new.id).plan, records.plan_of(p.services, run))


@pytest.mark.parametrize("act", [approve, register, begin_the_same])
def test_what_is_taken_up_just_before_it_is_marked_stays_whole(p, monkeypatch, act):
    run, _ = p.run(passes=act is approve), p.run()
    if run.version:
        p.decide(run, "rejected")
    assert prune(p.services).bytes
    mark = pruning._mark
    monkeypatch.setattr(pruning, "_mark", lambda *arguments: act(p, run) or mark(*arguments))
    assert p.prune().items == []
    assert p.services.runs.get(run.id).require_model() == run.model


def test_a_project_with_a_record_that_cannot_be_read_keeps_its_runs(p):
    declined, newest = p.run(passes=False), p.run()
    p.bucket.put(RunKeys(newest.id).record, b'{"format": 99}')
    (warning,) = p.prune().warnings
    assert "of p are left alone" in warning
    assert "has format 99" in warning
    assert p.has(declined.model) == [True]


def test_a_refused_delete_is_an_error_and_pruning_again_finishes(p):
    declined, _ = p.run(passes=False), p.run()
    events = p.services.clients["s3"].meta.events

    def refuse(**_):
        denied = {"Key": "k", "Code": "AccessDenied", "Message": "Access Denied"}
        return type("Reply", (), {"status_code": 200}), {"Errors": [denied]}

    events.register("before-call.s3.DeleteObjects", refuse)
    with pytest.raises(NestlingError, match="needs s3:DeleteObjectVersion"):
        p.prune()
    events.unregister("before-call.s3.DeleteObjects", refuse)
    assert p.prune().bytes
    assert p.has(declined.model) == [False]
