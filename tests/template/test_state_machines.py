import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[2]


def machine(name):
    text = (ROOT / "statemachines" / f"{name}.asl.yaml").read_text()
    return yaml.safe_load(text.replace("${Partition}", "aws").replace("${StepsFunction}", "steps"))


@pytest.mark.parametrize("name", ["train", "release"])
def test_statelint_passes(name, tmp_path):
    definition = machine(name)
    # Step Functions takes an expression for Seconds, and statelint only a number.
    for state in definition["States"].values():
        if state.get("Seconds") == "{% $states.input.seconds %}":
            state["Seconds"] = 1
    (tmp_path / "machine.json").write_text(json.dumps(definition))
    statelint = Path(sys.executable).with_name("statelint")
    linted = subprocess.run([statelint, tmp_path / "machine.json"], capture_output=True, text=True)
    assert (linted.returncode, linted.stdout) == (0, "")


@pytest.mark.parametrize("name", ["train", "release"])
def test_every_move_that_the_code_makes_has_its_state(name):
    source = "".join(path.read_text() for path in (ROOT / "src/nestling/pipeline" / name).glob("*.py"))
    moves = set(re.findall(r'next="(\w+)"', source))
    choices = [state for state in machine(name)["States"].values() if state["Type"] == "Choice"]
    chosen = {rule["Next"] for choice in choices for rule in choice["Choices"]}
    assert moves
    assert moves <= chosen | {choice["Default"] for choice in choices}


@pytest.mark.parametrize("name", ["train", "release"])
def test_every_wait_for_a_job_has_a_deadline(name):
    waiting = [
        state for state in machine(name)["States"].values() if state.get("Resource", "").endswith(".sync")
    ]
    assert waiting
    assert all("TimeoutSeconds" in state and "Catch" in state for state in waiting)
