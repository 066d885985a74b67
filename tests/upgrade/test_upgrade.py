"""A whole home that the first released nestling made, opened by this one after that checkout has gone."""

import csv
import json
import pickle
import shutil
import subprocess
from dataclasses import replace

import pytest

from nestling.aws.clients import unless_missing
from nestling.local import control
from tests.e2e.laptop import FAST, Laptop, eventually
from tests.e2e.shapes import CLASSES, write_shapes
from tests.upgrade import released
from tests.upgrade.released import PROJECT, differences

pytestmark = [pytest.mark.long, pytest.mark.ci, pytest.mark.timeout(3000)]

APPLICATION = """
import pickle, sys
from nestling.cli.connect import local_application
sys.stdout.buffer.write(pickle.dumps(local_application()))
"""


class Before:
    """The home, and all that the released nestling said of it."""

    def __init__(self, folder):
        self.folder, self.home = folder, folder / "home"
        checkout = released.check_out(folder / "checkout")
        old = released.laptop_of(checkout, self.home)
        self.runs = released.use(old, write_shapes, CLASSES, folder)
        self.commands = released.commands_say(old, self.runs, folder)
        self.api = released.api_says(old, self.runs)
        self.application = self._application(checkout)
        images = write_shapes(folder / "late", range(200, 210))
        self.interrupted = old("run", images, "--project", "interrupted", *FAST, "--no-wait")["id"]
        eventually(lambda: old("show", self.interrupted)["steps"][2]["jobs"])
        old("down")
        shutil.rmtree(checkout)

    def _application(self, checkout):
        """What it deployed: its template, state machines and functions."""
        command = ["env", f"NESTLING_HOME={self.home}", *released.python(checkout), "-c", APPLICATION]
        application = pickle.loads(subprocess.check_output(command))
        shutil.copytree(checkout / "statemachines", self.folder / "app" / "statemachines")
        shutil.copy(application.template, self.folder / "app")
        return replace(application, template=self.folder / "app" / "template.yaml")


@pytest.fixture(scope="module")
def before(tmp_path_factory):
    folder = tmp_path_factory.mktemp("upgrade")
    try:
        yield Before(folder)
    finally:
        control.down(folder / "home")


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


def test_executions_that_the_old_definitions_started_finish(upgraded, under_way):
    (run, executions), states = under_way, upgraded.clients["stepfunctions"]
    for arn in executions:
        assert states.describe_execution(executionArn=arn)["status"] == "SUCCEEDED"
        events = upgraded.clients.pages("stepfunctions", "get_execution_history", "events", executionArn=arn)
        entered = [event.get("stateEnteredEventDetails", {}).get("name") for event in events]
        assert entered.count("Advance") > 2
    ended = upgraded.services.runs.get(run)
    assert (ended.status, ended.version, ended.recoveries) == ("registered", 1, 0)
    assert ended.tracking.mlflow
    (release,) = upgraded.services.projects.history("releasing").releases
    assert (release.status, release.recoveries) == ("live", 0)
    upgraded("destroy", "--project", "releasing", "--yes")


def test_a_run_that_was_interrupted_by_the_upgrade_goes_on(before, upgraded):
    assert upgraded.ended(before.interrupted).version == 1


def test_it_has_the_same_runs_versions_releases_and_answers(before, upgraded):
    assert (
        list(differences(before.commands, released.commands_say(upgraded, before.runs, before.folder))) == []
    )
    assert list(differences(before.api, released.api_says(upgraded, before.runs))) == []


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

    run = nestling("run", write_shapes(before.folder / "most", range(28)), "--set", "release.max_drift=0.02")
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
        return {file.name: file.stat().st_size for file in (before.home / "data" / "objects").iterdir()}

    upgraded.idle()
    run = nestling("run", write_shapes(before.folder / "last", range(30)), "--no-wait")["id"]
    eventually(lambda: upgraded.services.runs.get(run).step("split").jobs)
    files, preview = on_disk(), nestling("prune")
    assert not preview["removed"]
    assert files.keys() <= on_disk().keys()
    pruned = nestling("prune", "--yes")
    freed = sum(files[name] for name in files.keys() - on_disk().keys())
    assert freed == pruned["bytes"] == preview["bytes"]
    assert {f"run {before.runs[name]}" for name in ("rejected", "declined", "tuned")} <= {
        item["name"] for item in pruned["items"]
    }
    assert upgraded.ended(run).status == "registered"

    assert nestling("approve", 1)["live"] == 1
    assert list(differences(before.commands["predict"], nestling("predict", "new"))) == []
    assert "was pruned" in nestling("approve", 2, status=2)["error"]
    assert "was pruned" in nestling("export", 2, "-o", tmp_path / "export", status=2)["error"]
    upgraded("report", *before.runs.values(), "-o", tmp_path / "report.html")
