"""The tutorial and its notebook, as they are written, on a clean install outside the checkout."""

import json
import os
import re
import sys

import pytest

from tests.e2e.laptop import Laptop
from tests.e2e.test_installed import ROOT, UV, call, wheel  # noqa: F401

pytestmark = [pytest.mark.long, pytest.mark.ci, pytest.mark.timeout(3000)]


@pytest.fixture(scope="module")
def newcomer(wheel, tmp_path_factory):  # noqa: F811
    """Runs a program in an empty folder, with the installed nestling first on the PATH."""
    folder = tmp_path_factory.mktemp("newcomer")
    call(UV, "venv", "--python", sys.executable, folder / "venv")
    call(UV, "pip", "install", "--python", folder / "venv", wheel, cwd=folder)
    programs, home = folder / "venv/bin", folder / "home"
    env = os.environ | {
        "PATH": f"{programs}:{os.environ['PATH']}",
        "NESTLING_HOME": str(home),
        "PYTHONPATH": "",
    }
    yield lambda *command: call(*command, cwd=tmp_path_factory.mktemp("empty"), env=env)
    Laptop(home, [programs / "nestling"])("down")


def test_the_tutorials_commands_do_what_it_says(newcomer):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)
    said = " ".join(newcomer("bash", "-ec", "".join(blocks)).split())
    assert re.findall(r"registered as version (\d)", said) == ["1", "2", "3"]
    answers = re.findall(r"cells/new/(\w+)-\d.png (\w+)", said)
    assert set(answers) == {("defective", "defective"), ("functional", "functional")}
    assert "Its answers cost" in said
    assert "The images are blurrier" in said


def test_the_notebook_does_the_same(newcomer):
    cells = json.loads((ROOT / "examples/tutorial.ipynb").read_bytes())["cells"]
    code = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    doubt, drift = newcomer("python", "-c", code).splitlines()
    assert doubt == "misfiled.png is labelled functional, and looks defective."
    assert drift.startswith("The images are blurrier")
