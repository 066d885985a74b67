"""The Python API, on the session's stack."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path
from urllib.error import URLError
from urllib.request import urlopen

import boto3
import pytest

import nestling
from tests.e2e.shapes import draw

MANUAL = Path(__file__).parents[2] / "docs" / "api.md"
UNCHANGED = "import os; before = dict(os.environ)\n{}\nassert dict(os.environ) == before\n"


@pytest.fixture
def project(laptop, trained):
    return nestling.connect(home=laptop.home).project("shapes")


@pytest.fixture
def elsewhere():
    """A port that stands for AWS and for a proxy. Nothing may call it."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def python(code, laptop, cwd, **variables):
    inherited = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    variables = inherited | {"NESTLING_HOME": str(laptop.home)} | variables
    done = subprocess.run(
        [sys.executable, "-c", UNCHANGED.format(code)], cwd=cwd, env=variables, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


def undeclared(value):
    if isinstance(value, list):
        return [name for item in value for name in undeclared(item)]
    if not isinstance(value, nestling.Result):
        return []
    return [*value.model_extra, *undeclared(list(vars(value).values()))]


def test_the_manuals_script_trains_approves_predicts_and_exports(laptop, shapes, trained, tmp_path):
    script = re.search(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]
    assert len(script.splitlines()) <= 10
    (tmp_path / "photos").symlink_to(shapes)
    draw("stripes", 99).save(tmp_path / "jay.jpg")
    laptop("settings", "set", "--project", "birds", "tracking.enabled=false", "release.target=none")
    accuracy, from_endpoint, from_folder = python(script, laptop, tmp_path)
    assert float(accuracy) == laptop("versions", "--project", "birds")[-1]["accuracy"]
    assert from_endpoint == from_folder == "stripes"
    loaded = (
        "import sys, nestling; nestling.load('birds-1').predict('jay.jpg'); print(*sys.modules, sep='\\n')"
    )
    assert not {"boto3", "tensorflow"} & set(python(loaded, laptop, tmp_path))
    laptop("endpoint", "--stop", "--project", "birds")


def test_the_callers_aws_setup_neither_steers_nor_breaks_a_local_connection(
    laptop, trained, elsewhere, tmp_path
):
    (tmp_path / "broken").write_text("[not a config")
    hostile = {
        **dict.fromkeys(["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "http_proxy", "HTTP_PROXY"], elsewhere),
        **dict.fromkeys(["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"], str(tmp_path / "broken")),
        **dict.fromkeys(["AWS_USE_FIPS_ENDPOINT", "AWS_USE_DUALSTACK_ENDPOINT"], "true"),
        **dict.fromkeys(["AWS_MAX_ATTEMPTS", "AWS_DEFAULTS_MODE", "AWS_RETRY_MODE"], "nonsense"),
        **dict.fromkeys(["AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_S3_US_EAST_1_REGIONAL_ENDPOINT"], "absent"),
        **dict.fromkeys(["no_proxy", "NO_PROXY"], ""),
        "AWS_DEFAULT_REGION": "eu-west-1",
    }
    code = """
import nestling, urllib.request
connection = nestling.connect()
print(connection.project("shapes").versions()[-1].run)
browser = urllib.request.build_opener(urllib.request.ProxyHandler({}))
with connection.console() as pages:
    print("shapes" in browser.open(pages.url).read().decode())
"""
    assert python(code, laptop, tmp_path, **hostile) == [trained["id"], "True"]


def test_results_are_the_commands_json_with_every_key_typed(laptop, project, trained, live, shapes):
    laptop.idle()
    photo = shapes / "circle" / "0.png"
    results = {
        ("show", trained["id"]): project.show(trained["id"]),
        ("check", shapes): project.check(shapes),
        ("releases", "-p", "shapes"): project.releases(),
        ("endpoint", "-p", "shapes"): project.endpoint(),
    }
    for command, result in results.items():
        assert result.to_dict() == laptop(*command)
    answer, printed = project.predict(photo), laptop("predict", photo, "-p", "shapes")
    assert printed["predictions"][0]["id"] != answer[0].id
    printed["predictions"][0]["id"] = answer[0].id
    assert answer.to_dict() == printed
    assert project.versions().to_list() == laptop("versions", "-p", "shapes")
    assert undeclared([*results.values(), answer, project.versions(), project.runs()]) == []
    assert project.predict(photo.read_bytes())[0].probabilities == project.predict(photo)[0].probabilities


def test_a_run_can_be_left_and_its_end_is_a_result(laptop, project, shapes, capfd):
    left = nestling.connect(home=laptop.home).project("left")
    started = left.run(shapes, {"model.backbone": "resnet18", "tracking": {"enabled": False}}, wait=False)
    assert (started.status, started.version) == ("running", None)
    left.cancel(started)
    ended = left.show(started, wait=True)
    assert ended.status == "cancelled"
    with pytest.raises(nestling.NestlingError, match="cancelled it"):
        ended.raise_for_status()
    with pytest.raises(nestling.ConflictError, match="No version of left is live"):
        left.predict(shapes / "circle")
    with pytest.raises(nestling.NotFoundError, match="no version 99"):
        project.approve(99)
    assert capfd.readouterr() == ("", "")


def test_a_named_stack_is_reached_through_the_callers_session(laptop, trained, monkeypatch):
    env = laptop.env
    monkeypatch.setenv("AWS_ENDPOINT_URL", env["AWS_ENDPOINT_URL"])
    session = boto3.Session(env["AWS_ACCESS_KEY_ID"], env["AWS_SECRET_ACCESS_KEY"])
    assert "shapes" in [project.name for project in nestling.connect("nestling", session).projects()]
    with pytest.raises(nestling.NotFoundError, match="no nestling stack 'prod'"):
        nestling.connect(stack="prod", session=session)
    with pytest.raises(nestling.StackError, match="not this local stack's keys"):
        nestling.connect(stack="nestling", session=boto3.Session("wrong", "wrong"))


def test_the_console_is_served_until_it_is_closed(laptop, trained):
    with nestling.connect(home=laptop.home).console() as pages, urlopen(pages.url) as page:
        assert b"shapes" in page.read()
    with pytest.raises(URLError):
        urlopen(pages.url)
