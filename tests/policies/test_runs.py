"""A policy, from a request for one to its verdict and its export."""

import numpy as np
import pytest

import nestling
from nestling.core.storage.layout import RunKeys, S3Uri
from nestling.core.tasks.task import TASKS
from nestling.pipeline.operations.prune import prune
from nestling.pipeline.release import decisions
from nestling.pipeline.review.evidence import Evidence
from nestling.reports.offline import render_report
from tests.pipeline.uploads import planned, rows
from tests.policies.colours import CLASSES, CRACK, FINE, LABELS, pictures, stored, to_the_end, trained
from tests.serving.models import encoded, plain

DEAR_MISS = {"decision.costs.*.fine": 50}


@pytest.fixture
def first(services):
    services.projects.change_settings("tiles", {"tracking": {"enabled": False}})
    return to_the_end(services, trained(services))


def approve(services, number):
    decisions.decide(services, "tiles", number, "approved", by="test", comment="")


def predictions(services, run):
    return list(services.bucket.read_lines(RunKeys(run.id).predictions, TASKS[run.task].prediction))


def exported(project, run, folder, tags=False):
    """Its answers for the test images."""
    project.export(run.version, folder)
    return nestling.load(folder).predict([encoded(plain(c)) for c in pictures(1000, 0, tags=tags)[1][800:]])


def test_a_policy_makes_a_version_of_the_same_model_which_answers_as_it_was_judged(
    services, project, first, tmp_path
):
    approve(services, 1)
    # Neither of these may reach it: they would train another model.
    services.projects.change_settings("tiles", {"model": {"backbone": "resnet50"}})
    services.clients["s3"].delete_object(Bucket=services.bucket.name, Key="photos/0-0.jpg")
    run = project.policy(1, DEAR_MISS | {"decision.min_precision": 0.95})
    assert (run.status, run.version, run.trained_by, run.held) == ("registered", 2, first.id, [])
    assert [step.name for step in run.steps if step.jobs] == ["evaluate"]

    before, after = predictions(services, first), predictions(services, run)
    assert [p.probabilities for p in after] == [p.probabilities for p in before]
    assert all(p.probabilities.keys() == set(CLASSES) and p.review is None for p in before)
    served = exported(project, run, tmp_path / "out")
    assert [(p.label, p.review) for p in served] == [(p.predicted, p.review) for p in after]
    assert all(p.confidence == p.probabilities[p.label] for p in served)

    def cost(made):
        return np.mean([(p.label != p.predicted) * (50 if p.predicted == FINE else 1) for p in made])

    report = stored(services, run, "evaluation")["policy"]
    assert (report["test"]["cost"], report["live"]["other"]) == pytest.approx((cost(after), cost(before)))
    assert report["test"]["review"] == pytest.approx(np.mean([p.review for p in after]))
    assert report["test"]["precision"]["value"] == np.mean(
        [p.label == p.predicted for p in after if not p.review]
    )
    assert cost(after) < cost(before)
    assert run.accuracy < first.accuracy
    verdict = " ".join(run.reasons)
    assert all(words in verdict for words in ("always answering", "live version 1", "precision on the rest"))
    page = render_report(services, [Evidence(services, run.id)], None)
    assert "A constant answer costs" in page
    assert "st.ain <b>" not in page

    assert project.policy(2, DEAR_MISS).reused == run.id
    approve(services, 2)
    bare = project.policy(2, reset=True)
    assert bare.model == first.model
    assert "it lacks the decision.costs and decision.min_precision of live version 2" in bare.held[0]


def test_the_gate_declines_what_a_constant_answer_beats_and_a_declined_run_can_try_again(services, project):
    settings = {"gate": {"min_accuracy": 0}, "decision": {"costs": {"*": {FINE: 20}}}}
    services.projects.change_settings("tiles", settings)
    run = trained(services, skill=2.5)
    # Thirty of the test images have a crack that the model cannot see.
    key = RunKeys(run.id).split("test", ".jsonl")
    services.bucket.put(key, services.bucket.get(key).replace(b'"label":1', b'"label":0', 30))
    run = to_the_end(services, run)
    assert run.status == "declined"
    assert "which is more than the" in run.reasons[0]
    with pytest.raises(nestling.InputError, match="no version 1"):
        project.policy(1, DEAR_MISS)
    again = project.policy(run.id, {"decision.min_precision": 0.8}, reset=True)
    assert stored(services, again, "evaluation")["policy"]["decision"]["costs"] == {}
    broken = project.policy(run.id, {"decision.min_precision": 0.97}, reset=True)
    assert (broken.status, broken.trained_by) == ("declined", run.id)
    assert "under decision.min_precision of 97% by more than chance" in broken.reasons[0]


def test_a_promise_that_cannot_be_made_sends_everything_to_review_and_waits_for_a_person(
    services, project, first
):
    run = project.policy(1, {"decision.min_precision": 0.999, "approval": "automatic"})
    assert "A precision of 99.9% cannot be promised" in run.held[0]
    assert all(p.review for p in predictions(services, run))
    assert project.versions()[1].approval == "pending"


def test_the_trade_off_changes_nothing_and_foretells_the_policy(services, project, first):
    before, settings = len(list(services.bucket.versions(""))), DEAR_MISS | {"decision.min_precision": 0.95}
    own, tried = project.tradeoff(1), project.tradeoff(1, settings)
    assert len(list(services.bucket.versions(""))) == before
    assert (own.images, own.looking_for, own.review) == (800, "anything but fine", 0)
    truth, colours = pictures(1000, 0)
    assert own.missed == (~truth[:800, 1] & (colours[:800].argmax(axis=1) == 1)).sum()
    missed, alarms = ([getattr(p, name) for p in own.by_cost] for name in ("missed", "false_alarms"))
    assert (missed, alarms) == (sorted(missed, reverse=True), sorted(alarms))
    assert missed[0] > missed[-1]
    assert project.tradeoff(1, label=CRACK).looking_for == CRACK
    report = stored(services, project.policy(1, settings), "evaluation")["policy"]
    assert (report["held_out"]["cost"], report["promises"][0]["sure"]) == (tried.cost, tried.promises[0].sure)
    assert project.tradeoff(2).to_dict() | {"run": first.id} == tried.to_dict()


def test_tags_get_thresholds_and_review_by_the_same_settings(services, project, tmp_path):
    services.projects.change_settings("tiles", {"tracking": {"enabled": False}})
    first = to_the_end(services, trained(services, tags=True))
    approve(services, 1)
    settings = {"decision": {"costs": {CRACK: {"*": 19}}, "min_precision": 0.85}}
    with (
        pytest.MonkeyPatch.context() as patch
    ):  # The stand-in for training gave it another task than Plan did.
        patch.setattr("nestling.pipeline.train.plan._fix_task", lambda *_: None)
        run = project.policy(1, settings)
    evaluation, after = stored(services, run, "evaluation"), predictions(services, run)
    assert evaluation["multilabel_classification_metrics"]["per_class"][CRACK]["threshold"] == 0.05
    assert (run.status, run.accuracy) == ("registered", first.accuracy)
    assert evaluation["policy"]["live"]["candidate"] < evaluation["policy"]["live"]["other"]
    served = exported(project, run, tmp_path / "out", tags=True)
    assert [(p.labels, p.review) for p in served] == [(p.predicted, p.review) for p in after]
    assert 0 < sum(p.review for p in served) < 150
    assert project.tradeoff(2).looking_for == CRACK


def test_a_policy_on_an_old_version_does_not_bring_its_labels_back(services, project, first):
    services.projects.change_settings("tiles", {"dataset": {"mode": "cumulative"}})
    planned(services, {"0-0.jpg": FINE}, name="corrected.csv", project="tiles")
    project.policy(1, DEAR_MISS)
    later = planned(services, {"new.jpg": FINE}, name="more.csv", project="tiles")
    assert (rows(services, later), later.warnings) == (LABELS | {"0-0.jpg": FINE, "new.jpg": FINE}, [])


def test_pruning_keeps_the_trained_model_for_a_policy_and_frees_a_rejected_ones_copy(
    services, project, first
):
    rejected, kept = project.policy(1, {"decision.min_precision": 0.9}), project.policy(1, DEAR_MISS)
    for number in (1, 2):
        decisions.decide(services, "tiles", number, "rejected", by="test", comment="")
    prune(services, "tiles", remove=True)
    present = [bool(services.bucket.head(S3Uri.parse(run.model).key)) for run in (first, rejected, kept)]
    assert present == [True, False, True]
    assert project.policy(3, {"decision.costs.*.fine": 40}).status == "registered"
    with pytest.raises(nestling.ConflictError, match="was pruned"):
        project.policy(2, DEAR_MISS)


def test_what_cannot_become_a_policy_is_refused_before_any_upload(services, project, first, call):
    for settings, words in [
        ({"decision.costs.*.fien": 5}, "Did you mean 'fine'"),
        ({"model.backbone": "resnet18"}, "model.backbone would need another model"),
        (None, "Say what to change"),
    ]:
        with pytest.raises(nestling.InputError, match=words):
            project.policy(1, settings)
    with pytest.raises(nestling.InputError, match="Did you mean 'fine'"):
        project.tradeoff(1, label="fien")
    address = f"/runs/{first.id}/policy"
    assert "min_precision" in call("POST", address, {"min_precision": 98}, status=400)["Message"]
    assert len(list(services.bucket.keys("manifests/"))) == 1
    assert call("POST", address, {"min_precision": 0.9})["status"] == "running"
    services.clients["s3"].delete_object(Bucket=services.bucket.name, Key=RunKeys(first.id).held_out)
    assert "no held-out answers" in call("POST", address, {}, status=409)["Message"]


def test_test_probabilities_keep_to_their_size(services, monkeypatch):
    monkeypatch.setattr("training.evaluation.candidate.MAX_PROBABILITIES", 400)
    made = predictions(services, to_the_end(services, trained(services)))
    assert {len(p.probabilities) for p in made} == {2}
    assert all(p.probabilities[p.predicted] == pytest.approx(p.confidence) for p in made)
