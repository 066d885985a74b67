import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from nestling.core.history import RELEASE_STEPS
from nestling.core.runs.run import STEPS
from nestling.pipeline.release import steps as release
from nestling.pipeline.train import steps as train
from nestling.pipeline.train.data import Prepare, Process, Reprocess, Select, Split
from nestling.pipeline.train.evaluation import Evaluate
from nestling.pipeline.train.training import Train
from nestling.pipeline.train.tuning import Tune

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


def way_on(state):
    """The state that follows when a step has finished, which its Choice lists first."""
    return state["Choices"][0]["Next"] if state["Type"] == "Choice" else state.get("Next")


@pytest.mark.parametrize(
    ("name", "table", "recorded"), [("train", train.STEPS, STEPS), ("release", release.STEPS, RELEASE_STEPS)]
)
def test_the_graph_reads_as_the_table_of_steps_and_the_record_do(name, table, recorded):
    definition = machine(name)
    states, at, read = definition["States"], definition["StartAt"], []
    while len(read) < len(table):
        if states[at]["Type"] == "Task":
            assert f"'action': '{at.lower()}'" in states[at]["Arguments"]["Payload"]
            read.append(at.lower())
        at = way_on(states[at])
    assert read == list(table) == list(recorded)


@pytest.mark.parametrize("job", [Prepare, Process, Select, Reprocess, Split, Train, Tune, Evaluate])
def test_a_jobs_move_leads_to_a_state_that_creates_its_kind_and_returns_to_its_step(job):
    states, step = machine("train")["States"], "Train" if job is Tune else job.__name__
    rules = {rule["Condition"]: rule["Next"] for rule in states[states[step]["Next"]]["Choices"]}
    creating = states[rules[f"{{% $states.input.next = '{job.__name__}' %}}"]]
    assert creating["Resource"].lower().endswith(f"{job.kind}job.sync")
    assert creating["Next"] == creating["Catch"][0]["Next"] == step
    assert states[rules["{% $states.input.next = 'Wait' %}"]]["Next"] == step


@pytest.mark.parametrize("name", ["train", "release"])
def test_every_wait_for_a_job_has_a_deadline(name):
    waiting = [
        state for state in machine(name)["States"].values() if state.get("Resource", "").endswith(".sync")
    ]
    assert waiting
    assert all("TimeoutSeconds" in state and "Catch" in state for state in waiting)
