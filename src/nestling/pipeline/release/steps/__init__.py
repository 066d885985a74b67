"""The steps of a release, in order. statemachines/release.asl.yaml has a state for each.

As in a run, a step goes on from what the record says, and one that has finished lets the execution pass.
"""

from collections.abc import Callable

from nestling.core.errors import NestlingError
from nestling.core.runs.steps import ADVANCE, Failure, Move
from nestling.pipeline.release import opening
from nestling.pipeline.release.context import Releasing
from nestling.pipeline.release.steps import check, compile, deploy, verify

STEPS: dict[str, Callable[[Releasing, Failure | None], Move]] = {
    "compile": compile.take,
    "verify": verify.take,
    "deploy": deploy.take,
    "check": check.take,
}


def take(work: Releasing, name: str, caught: Failure | None = None) -> Move:
    """`caught` is the error of the step's job, if the state machine has just met one."""
    if name not in STEPS:
        raise NestlingError(f"A release has no step {name!r}. Its steps are {', '.join(STEPS)}.")
    return opening.supersede_if_unwanted(work) or STEPS[name](opening.begun(work), caught)


def advance(work: Releasing, caught: Failure | None) -> Move:
    """Take the steps that have jobs, for an execution whose definition names neither of them."""
    for name in ("compile", "verify"):
        if (move := take(work, name, caught)) != ADVANCE:
            return move
    return Move(next="Check" if work.release.step("deploy").settled else "Deploy")
