"""The steps of a run, in order. statemachines/train.asl.yaml has a state for each.

A step goes on from what the run's record says, and one that has finished lets the execution pass. Nothing is
kept in the execution, so a cached step, a retry and a recovery all take the same path.
"""

from collections.abc import Callable

from nestling.core.errors import OvertakenError
from nestling.core.runs.run import Run
from nestling.core.runs.steps import ADVANCE, Failure, Transition
from nestling.core.storage import released
from nestling.pipeline.services import Services
from nestling.pipeline.train import data, evaluation, plan, records, verdict
from nestling.pipeline.train.training import Train
from nestling.pipeline.train.tuning import Tune


def _train_or_tune(services: Services, run: Run, caught: Failure | None) -> Transition:
    frozen = records.plan_of(services, run)
    run.model, run.trained_model = run.as_trained, None
    return (Tune if frozen.settings.tuning.trials > 1 else Train)(services, run, frozen).advance(caught)


STEPS: dict[str, Callable[[Services, Run, Failure | None], Transition]] = {
    "plan": plan.run_step,
    "prepare": data.Prepare.run_step,
    "process": data.Process.run_step,
    "select": data.Select.run_step,
    "reprocess": data.Reprocess.run_step,
    "split": data.Split.run_step,
    "train": _train_or_tune,
    "evaluate": evaluation.Evaluate.run_step,
    "gate": verdict.gate,
    "register": verdict.register,
}


def run_step(services: Services, run: Run, name: str, caught: Failure | None = None) -> Transition:
    """`caught` is the error of the step's job, if the state machine has just met one."""
    if name not in STEPS or released.skips_select(name, run.current):
        # The execution has an older definition. It ends, and the sweep starts one of today's.
        raise OvertakenError(run.id)
    run.require_turn(name, known=STEPS)
    if run.step(name).settled:
        # A run goes on past its gate only if it passed, or a person overruled it.
        return Transition(next="Gate", passed=True) if name == "gate" else ADVANCE
    return STEPS[name](services, run, caught)
