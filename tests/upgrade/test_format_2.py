"""What 0391d0b stored still means what it meant, to the commands, the API and `nestling.load`.

Never change format2/ to make one of these pass. See docs/contributing.md, on changing what is stored.
"""

import io
import json
import os
import runpy
import sys
import tarfile
import zipfile

import pytest

import nestling
from tests.upgrade.frozen import FORMAT_2
from tests.upgrade.homes import run_key
from tests.upgrade.planted import write_colours
from tests.upgrade.released import differences, reading_commands
from tests.upgrade.test_frozen import RESTAMPED

RUNS = FORMAT_2.said("runs")


@pytest.fixture
def stack(services, monkeypatch):
    """The frozen stack, with the function from whose variables `--stack` learns of it."""
    clients = FORMAT_2.open(monkeypatch).clients
    FORMAT_2.serve(clients["sagemaker"])
    role = clients["iam"].create_role(RoleName="sweep", AssumeRolePolicyDocument="{}")["Role"]["Arn"]
    zipfile.ZipFile(code := io.BytesIO(), "w").close()
    clients["lambda"].create_function(
        FunctionName="nestling-sweep",
        Role=role,
        Runtime="python3.12",
        Handler="unused.handler",
        Code={"ZipFile": code.getvalue()},
        Environment={"Variables": {k: v for k, v in os.environ.items() if k.startswith("NESTLING_")}},
    )
    return clients


@pytest.fixture
def command(stack, monkeypatch, capsys):
    """Runs a command in this process, where moto answers it, and returns the JSON that it prints."""

    def command(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["nestling", *map(str, arguments), "--stack", "nestling", "--json"])
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            runpy.run_module("nestling.cli", run_name="__main__")
        printed = capsys.readouterr()
        assert ended.value.code == status, printed
        return json.loads(printed.out)

    return command


def test_the_commands_print_what_they_did(command):
    """Those that ask an endpoint are left to test_upgrade.py, since moto serves no model."""
    said, changed = FORMAT_2.said("commands"), []
    for name, arguments in reading_commands(FORMAT_2.release, FORMAT_2.said("runs")).items():
        if arguments[0] != "predict":
            changed += differences(said[name], command(*arguments), name)
    assert [each for each in changed if not RESTAMPED.search(each)] == []


@pytest.mark.parametrize(("project", "version", "name"), [("old", 2, "predict"), ("tags", 1, "predict tags")])
def test_a_model_answers_as_its_endpoint_did(tmp_path, project, version, name):
    """The first has a policy, and the second gives tags."""
    (package,) = (
        each
        for each in FORMAT_2.said("packages")
        if each["ModelPackageArn"].endswith(f"-{project}/{version}")
    )
    key = package["InferenceSpecification"]["Containers"][0]["ModelDataUrl"].split("/", 3)[3]
    with tarfile.open(FORMAT_2.files[key]) as archive:
        archive.extractall(tmp_path / "model", filter="data")
    write_colours(tmp_path / "new", [100, 101])
    before = FORMAT_2.said("commands")[name]["predictions"]
    after = nestling.load(tmp_path / "model").predict([tmp_path / each["path"] for each in before])
    for was, now in zip(before, after.to_dict()["predictions"], strict=True):
        assert now["probabilities"] == pytest.approx(was["probabilities"], abs=1e-5)
        for field in ("label", "labels", "unknown", "review"):
            assert now.get(field) == was.get(field)


def test_a_pruned_version_is_still_refused(command, tmp_path):
    assert "was pruned" in command("approve", 3, "-p", "old", status=2)["error"]
    assert "was pruned" in command("export", 3, "-p", "old", "-o", tmp_path / "export", status=2)["error"]


@pytest.mark.parametrize("name", ["shared", "speed"])
def test_an_interrupted_run_is_shown_as_it_was_left(command, name):
    run = FORMAT_2.said("interrupted")[name]
    stored = json.loads(FORMAT_2.files[run_key(run, "run.json")].read_bytes())
    shown = command("show", run)
    assert shown["status"] == "running"
    steps = {step["name"]: step["status"] for step in shown["steps"]}
    assert {step["name"]: step["status"] for step in stored["steps"]}.items() <= steps.items()
    assert steps["process"] == "running"


def test_a_report_has_every_run(command, tmp_path):
    for project in ("old", "tags"):
        runs = [run for run in RUNS.values() if run.startswith(project)]
        command("report", *runs, "-o", page := tmp_path / f"{project}.html")
        assert all(run in page.read_text() for run in runs)
