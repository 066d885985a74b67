"""What a state machine sends to its function, and what it is told in return."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic import BaseModel

from functions.runtime import logger
from nestling.core.errors import OvertakenError
from nestling.core.runs.steps import Failure, Transition


class Caught(BaseModel):
    """The error output of a Catch."""

    Error: str
    Cause: str | None = None

    @property
    def failure(self) -> Failure:
        cause = self.Cause or ""
        with suppress(ValueError, TypeError, KeyError):
            cause = json.loads(cause)["errorMessage"]  # A function's error comes with its stack trace.
        failure = Failure.of_state(self.Error, cause)
        return replace(failure, message=failure.message[:2000])


class StateInput(BaseModel):
    action: str
    """The name of a step, or of something else that a state asks for."""
    execution: int
    caught: Caught | None = None

    @property
    def failure(self) -> Failure | None:
        return self.caught.failure if self.caught else None


def answer(perform: Callable[[], Transition]) -> dict[str, Any]:
    """An execution whose work has passed to another just ends."""
    try:
        transition = perform()
    except OvertakenError:
        transition = Transition(next="Done")
    logger.info("Moving on", next=transition.next)
    return transition.model_dump()
