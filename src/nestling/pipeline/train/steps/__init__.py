"""The steps of a run, in order. statemachines/train.asl.yaml has a state for each.

A step goes on from what the run's record says, and one that has finished lets the execution pass. Nothing is
kept in the execution, so a cached step, a retry and a recovery all take the same path.
"""

from collections.abc import Callable

from nestling.core.errors import NestlingError
from nestling.core.runs.run import Run
from nestling.core.runs.steps import ADVANCE, Failure, Move
from nestling.pipeline.services import Services
from nestling.pipeline.train import evaluation
from nestling.pipeline.train.steps import gate, plan, prepare, process, register, split, train

STEPS: dict[str, Callable[[Services, Run, Failure | None], Move]] = {
    "plan": plan.take,
    "prepare": prepare.Prepare.take,
    "process": process.Process.take,
    "split": split.Split.take,
    "train": train.take,
    "evaluate": evaluation.Evaluate.take,
    "gate": gate.take,
    "register": register.take,
}


def take(services: Services, run: Run, name: str, caught: Failure | None = None) -> Move:
    """`caught` is the error of the step's job, if the state machine has just met one."""
    run.require_turn(name, known=STEPS)
    if run.step(name).settled:
        # A run goes on past its gate only if it passed, or a person overruled it.
        return Move(next="Gate", passed=True) if name == "gate" else ADVANCE
    return STEPS[name](services, run, caught)


def advance(services: Services, run: Run, caught: Failure | None) -> Move:
    """Take steps until one needs the state machine, for an execution whose definition names no step."""
    move = ADVANCE
    while move == ADVANCE:
        if run.current is None:
            raise NestlingError(f"Run {run.id} has no step left to take.")
        # Such a definition reaches Register only through its Gate.
        name = "gate" if run.current.name == "register" else run.current.name
        move = take(services, run, name, caught)
    return move
