"""A whole home that each release made, opened by this nestling after that release's checkout has gone."""

import csv
import json
import pickle
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from nestling.aws.clients import unless_missing
from nestling.local import control
from nestling.local.environment import Application
from nestling.serving.card import Card
from tests.e2e.laptop import FAST, Laptop, eventually
from tests.e2e.releasing import settled
from tests.e2e.shapes import CLASSES, write_shapes
from tests.upgrade import homes, released
from tests.upgrade.homes import PROJECT
from tests.upgrade.planted import dim, plant, write_colours
from tests.upgrade.released import FIRST, SECOND, differences

pytestmark = [pytest.mark.long, pytest.mark.ci, pytest.mark.timeout(3000)]

# The first release runs this, so the names are that release's. Only built-in types come back.
APPLICATION = """
import pickle, sys
from nestling.cli.connect import local_application
made = local_application()
sys.stdout.buffer.write(pickle.dumps((made.name, dict(made.code), dict(made.parameters))))
"""


class Before:
    """A home, and all that the release which made it said of it."""

    def __init__(self, release, folder):
        self.release, self.folder, self.home = release, folder, folder / "home"
        self.checkout = released.check_out(release, folder / "checkout")
        self.laptop = released.laptop_of(self.checkout, self.home)

    def use(self, *options):
        self.runs = self.release.use(self.laptop, self.folder, *options)
        self.commands, self.api = self.said_by(self.laptop)

    def said_by(self, laptop):
        return (
            released.commands_say(self.release, laptop, self.runs, self.folder),
            released.api_says(self.release, laptop, self.runs),
        )

    def changes(self, laptop):
        """What `laptop` no longer says as the release did."""
        return list(differences([self.commands, self.api], list(self.said_by(laptop))))

    def uninstall(self):
        self.laptop("down")
        shutil.rmtree(self.checkout)


@contextmanager
def home_of(release, tmp_path_factory):
    before = Before(release, tmp_path_factory.mktemp(release.commit))
    try:
        yield before
    finally:
        Laptop(before.home)("down")


def deployed_application(before):
    """What the first release deployed: its template, state machines and functions."""
    command = ["env", f"NESTLING_HOME={before.home}", *released.python(before.checkout), "-c", APPLICATION]
    name, code, parameters = pickle.loads(subprocess.check_output(command))
    shutil.copytree(before.checkout / "statemachines", before.folder / "app" / "statemachines")
    shutil.copy(before.checkout / "template.yaml", before.folder / "app")
    return Application(name, before.folder / "app" / "template.yaml", code, parameters)


@pytest.fixture(scope="module")
def before(tmp_path_factory):
    """The first release's home, with a real backbone."""
    with home_of(FIRST, tmp_path_factory) as before:
        before.use(write_shapes, CLASSES)
        before.application = deployed_application(before)
        old, images = before.laptop, write_shapes(before.folder / "late", range(200, 210))
        before.interrupted = old("run", images, "--project", "interrupted", *FAST, "--no-wait")["id"]
        eventually(lambda: old("show", before.interrupted)["steps"][2]["jobs"])
        before.uninstall()
        yield before


@pytest.fixture(scope="module")
def under_way(before):
    """The ARNs of a run and a release that the old definitions were in the middle of at the upgrade."""
    laptop = Laptop(before.home)
    # The laptop's executions end with its process, so the old application first runs on the new runtime.
    connection, _ = control.up(before.home, before.application)
    laptop.env = connection.environment() | {"NESTLING_BUCKET": "nestling-local"}
    s3, sagemaker, states = (laptop.clients[name] for name in ("s3", "sagemaker", "stepfunctions"))

    def versions():
        with unless_missing():
            listed = sagemaker.list_model_packages(ModelPackageGroupName="nestling-releasing")
            return listed["ModelPackageSummaryList"]

    def running_executions():
        return [
            execution["executionArn"]
            for machine in states.list_state_machines()["stateMachines"]
            for execution in states.list_executions(
                stateMachineArn=machine["stateMachineArn"], statusFilter="RUNNING"
            )["executions"]
            if "interrupted" not in execution["name"]
        ]

    settings = "model.backbone = 'resnet18'\nendpoint.bake_seconds = 5"
    for project in ("releasing", "midway"):
        s3.put_object(Bucket="nestling-local", Key=f"projects/{project}/settings.toml", Body=settings)
    rows = laptop.put_images(write_shapes(before.folder / "midway"), "midway")
    laptop.put_manifest("releasing", rows)
    (version,) = eventually(versions)
    eventually(lambda: not running_executions())
    run = laptop.put_manifest("midway", rows)
    eventually(lambda: sagemaker.list_processing_jobs(NameContains=run)["ProcessingJobSummaries"])
    sagemaker.update_model_package(ModelPackageArn=version["ModelPackageArn"], ModelApprovalStatus="Approved")
    eventually(lambda: sagemaker.list_compilation_jobs(NameContains="releasing")["CompilationJobSummaries"])

    laptop("up")
    running = running_executions()
    assert len(running) == 2
    for arn in running:
        eventually(lambda arn=arn: states.describe_execution(executionArn=arn)["status"] != "RUNNING")
    return run, running


@pytest.fixture(scope="module")
def upgraded(before, under_way):
    laptop = Laptop(before.home)
    laptop("down")
    laptop("up")
    return laptop


def test_work_that_the_old_definitions_started_is_finished_by_todays(upgraded, under_way):
    (run, executions), states = under_way, upgraded.clients["stepfunctions"]
    for arn in executions:
        assert states.describe_execution(executionArn=arn)["status"] == "SUCCEEDED"
    ended = upgraded.ended(run)  # The sweep that `up` runs gave each a new execution.
    assert (ended.status, ended.version, ended.recoveries) == ("registered", 1, 1)
    assert eventually(lambda: upgraded.services.runs.get(run).tracking.mlflow)
    (release,) = settled(upgraded, "releasing").releases
    # It needs no new execution if it had reached Deploy, which every definition asks for by that name.
    assert (release.status, release.recoveries <= 1) == ("live", True)
    upgraded("destroy", "--project", "releasing", "--yes")


def test_a_run_that_was_interrupted_by_the_upgrade_goes_on(before, upgraded):
    assert upgraded.ended(before.interrupted).version == 1


def test_it_has_the_same_runs_versions_releases_and_answers(before, upgraded):
    assert before.changes(upgraded) == []


def test_an_old_batch_is_read_again_and_a_new_one_runs(before, upgraded, tmp_path):
    def label(folder, *options):
        upgraded("label", folder, "--project", PROJECT, "-o", tmp_path / folder.name, *options)
        return rows(tmp_path / folder.name)

    def rows(folder):
        return list(csv.DictReader((folder / "predictions.csv").read_text("utf-8-sig").splitlines()))

    assert list(differences(rows(before.folder / "labelled"), label(before.folder / "new"))) == []
    fresh = label(write_shapes(tmp_path / "photos" / "fresh", [300]), "--version", 3)
    assert sorted(row["label"] for row in fresh) == sorted(CLASSES)


def test_old_runs_are_reported_and_old_versions_exported(before, upgraded, tmp_path):
    upgraded("report", *before.runs.values(), "-o", tmp_path / "report.html")
    assert all(run in (tmp_path / "report.html").read_text() for run in before.runs.values())
    upgraded("export", 1, "--project", PROJECT, "-o", tmp_path / "export")
    assert json.loads((tmp_path / "export" / "model.json").read_bytes())["classes"] == sorted(CLASSES)


def test_a_new_run_is_approved_and_version_1_returns(before, upgraded):
    def nestling(*arguments):
        return upgraded(*arguments, "--project", PROJECT, cwd=before.folder)

    run = nestling(
        "run", write_shapes(before.folder / "most", range(28)), "--set", "release.max_probability_change=0.02"
    )
    assert (run["status"], run["version"], run["baseline"]) == ("registered", 4, 1)
    earlier, now = upgraded.splits(before.runs["tuned"]), upgraded.splits(run["id"])
    # An old test image that has a relative in train does not move either. It is reported, and not scored.
    problems = upgraded("show", run["id"])["data_report"]["problems"]
    now |= {problem["uri"]: "test" for problem in problems if problem["kind"] == "left_out_of_test"}
    assert {uri: now[uri] for uri in earlier} == earlier

    assert nestling("approve", 4)["live"] == 4
    assert upgraded.services.projects.history(PROJECT).live.settings.max_probability_change == 0.02
    assert nestling("predict", "new")["version"] == 4
    assert nestling("reject", 4)["live"] == 1
    assert list(differences(before.commands["predict"], nestling("predict", "new"))) == []

    # The version that was pending is verified, and served, by the code that it was made with.
    assert nestling("approve", 3)["live"] == 3
    assert nestling("predict", "new")["version"] == 3
    assert upgraded.denied() == []


def test_pruning_during_a_run_frees_the_disk_and_leaves_every_way_back(before, upgraded, tmp_path):
    def nestling(*arguments, **options):
        return upgraded(*arguments, "--project", PROJECT, cwd=before.folder, **options)

    def on_disk():
        folders = (before.home / "data" / name for name in ("objects", "chunks"))
        return {file.name: file.stat().st_size for folder in folders for file in folder.iterdir()}

    upgraded.idle()
    run = nestling("run", write_shapes(before.folder / "last", range(30)), "--no-wait")["id"]
    eventually(lambda: upgraded.services.runs.get(run).step("split").jobs)
    files, preview = on_disk(), nestling("prune")
    assert not preview["removed"]
    assert files.keys() <= on_disk().keys()
    pruned = nestling("prune", "--yes")
    freed = sum(files[name] for name in files.keys() - on_disk().keys())
    # The first release shared no bytes between files, and today's does.
    unshared = [item for item in pruned["items"] if item["name"].split()[-1] in before.runs.values()]
    assert sum(item["bytes"] for item in unshared) <= freed <= pruned["bytes"]
    # On a busy machine the run can reach its verdict in between, which frees the run before it too.
    assert all(item in pruned["items"] for item in preview["items"])
    assert pruned["bytes"] == preview["bytes"] or upgraded.services.runs.get(run).step("gate").settled
    assert {f"run {before.runs[name]}" for name in ("rejected", "declined", "tuned")} <= {
        item["name"] for item in pruned["items"]
    }
    assert upgraded.ended(run).status == "registered"

    assert nestling("approve", 1)["live"] == 1
    assert list(differences(before.commands["predict"], nestling("predict", "new"))) == []
    assert "was pruned" in nestling("approve", 2, status=2)["error"]
    assert "was pruned" in nestling("export", 2, "-o", tmp_path / "export", status=2)["error"]
    upgraded("report", *before.runs.values(), "-o", tmp_path / "report.html")


class TestTheSecondRelease:
    """Its home has planted networks, so no job downloads or exports one. The tests run in order."""

    @pytest.fixture(scope="class")
    @classmethod
    def before(cls, tmp_path_factory):
        with home_of(SECOND, tmp_path_factory) as before:
            plant(before.laptop, SECOND.networks)
            before.use()
            before.interrupted = SECOND.interrupt(before.laptop, before.folder)
            before.uninstall()
            yield before

    @pytest.fixture(scope="class")
    @classmethod
    def upgraded(cls, before):
        laptop = Laptop(before.home)
        laptop("up")
        return laptop

    @pytest.fixture
    def nestling(self, before, upgraded):
        def nestling(*arguments, project=PROJECT, **options):
            return upgraded(*arguments, "--project", project, cwd=before.folder, **options)

        return nestling

    def test_it_has_the_same_runs_versions_traffic_and_answers(self, before, upgraded):
        assert before.changes(upgraded) == []

    @pytest.mark.parametrize("name", ["shared", "speed"])
    def test_a_run_that_was_interrupted_in_a_shared_job_goes_on(self, before, upgraded, name):
        """It may fail instead, if it says to retry and that succeeds."""
        run = upgraded("show", before.interrupted[name], "--wait", status=None)
        if run["status"] == "failed":
            assert "retry" in " ".join(run["reasons"])
            run = upgraded("retry", run["id"])
        assert (run["status"], run["version"], run["recipe"]["size"]) == ("registered", 1, 224)
        assert sum(run["splits"].values()) == 60
        if name == "speed":
            tried = run["recipe"]["passes"]["tried"]
            assert {each["size"]: each["kept"] for each in tried} == {112: False, 224: True}

    def test_a_check_reads_only_the_new_captures_and_counts_the_old_labels(self, before, upgraded, nestling):
        homes.send_traffic(upgraded, dim(write_colours(before.folder / "later", range(500, 554), ["green"])))
        check = nestling("watch")
        # The comparison of answers also asked about these, before and after the upgrade.
        asked = before.commands["predict"]["predictions"]
        assert (check["version"], check["images"]) == (2, 54 + 2 * len(asked))
        assert check["classes"]["red"] == 2 * [each["label"] for each in asked].count("red")
        assert "brightness" in [finding["kind"] for finding in check["findings"]]
        (measured,) = before.api[f"/projects/{PROJECT}/suggestions"]["live_accuracy"]
        assert check["live_accuracy"]["images"] == measured["images"] > 0

    def test_an_old_version_suggests_images_that_nobody_has_labelled(self, before, upgraded, nestling):
        images = nestling("suggest", "--count", 10, "-o", before.folder / "again")["images"]
        uris = {image["uri"] for image in images}
        assert len(uris) == 10
        assert uris.isdisjoint(homes.labels_of(upgraded, before.runs["labelled"]))

    def test_an_old_version_is_evaluated_as_it_was(self, before, nestling):
        (was,) = (said for path, said in before.api.items() if "/evaluations/" in path)
        # A different set, so that the stored evaluation cannot stand in for it.
        write_colours(before.folder / "held-back", [70])
        now = nestling("evaluate", 2, "held-back")
        assert now["id"] != was["id"]
        assert now["accuracy"] == pytest.approx((15 * was["accuracy"] + 3) / 18)

    @pytest.mark.parametrize(("project", "command"), [(PROJECT, "predict"), ("tags", "predict tags")])
    def test_an_old_version_explains_its_answers(self, before, nestling, tmp_path, project, command):
        explanations = nestling("explain", "new", "-o", tmp_path, project=project)["explanations"]
        for was, now in zip(before.commands[command]["predictions"], explanations, strict=True):
            assert (now["path"], now["label"]) == (was["path"], was["label"])
            assert now["probability"] == pytest.approx(was["confidence"], abs=1e-3)
            assert now["heatmap"]
            assert now["similar"]
            assert Path(now["picture"]).is_file()

    def test_a_pruned_version_is_still_refused(self, nestling):
        assert "was pruned" in nestling("approve", 3, status=2)["error"]

    def test_a_new_run_keeps_the_corrections_and_the_old_version_returns(self, before, upgraded, nestling):
        more = write_colours(before.folder / "more", range(30, 33))
        run = nestling("run", more, "--set", "dataset.mode=cumulative")
        assert (run["status"], run["version"], run["baseline"]) == ("registered", 6, 2)
        earlier, now = (homes.labels_of(upgraded, each) for each in (before.runs["corrected"], run["id"]))
        # A person had dropped this image, and that release brought it back when the queue was saved.
        (dropped,) = (uri for uri in earlier if uri.endswith("stray-51.png"))
        del earlier[dropped]
        assert (earlier.items() <= now.items(), len(now) - len(earlier), dropped in now) == (True, 9, False)
        splits = {
            uri: each for uri, each in upgraded.splits(before.runs["corrected"]).items() if uri != dropped
        }
        assert splits.items() <= upgraded.splits(run["id"]).items()

        assert nestling("approve", 6)["live"] == 6
        assert nestling("predict", "new")["version"] == 6
        assert nestling("reject", 6)["live"] == 2
        assert list(differences(before.commands["predict"], nestling("predict", "new"))) == []

    def test_an_old_model_takes_a_new_policy(self, before, nestling, tmp_path):
        run = nestling("policy", 1, "--set", "decision.costs.*.red=1000")
        assert run["status"] == "registered"
        assert nestling("approve", run["version"])["live"] == run["version"]
        answers = nestling("predict", "new")["predictions"]
        # The new version is the same model, with its probabilities calibrated for the class shares.
        nestling("export", run["version"], "-o", tmp_path / "export")
        correction = Card.read(tmp_path / "export").calibration.prior_correction
        for was, now in zip(before.commands["predict"]["predictions"], answers, strict=True):
            (undone,) = correction.undo(np.array([list(now["probabilities"].values())]))
            assert list(undone) == pytest.approx(list(was["probabilities"].values()), abs=1e-4)
        # At that cost no answer is sure enough to be red.
        assert "red" in [each["label"] for each in before.commands["predict"]["predictions"]]
        assert "red" not in [each["label"] for each in answers]

    def test_no_role_refused_a_call(self, upgraded):
        assert upgraded.denied() == []
