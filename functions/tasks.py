"""What a state machine sends to its function, and what it is told in return."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pydantic import BaseModel

from functions.runtime import logger
from nestling.core.errors import OvertakenError
from nestling.core.steps import Move


class Caught(BaseModel):
    """The error output of a Catch."""

    Error: str
    Cause: str | None = None

    def __str__(self) -> str:
        cause = self.Cause or ""
        with suppress(ValueError, TypeError, KeyError):
            cause = json.loads(cause)["errorMessage"]  # A function's error comes with its stack trace.
        return f"{self.Error}: {cause}"[:2000]


class Task(BaseModel):
    action: str
    execution: int
    caught: Caught | None = None

    @property
    def error(self) -> str | None:
        return str(self.caught) if self.caught else None


def answer(perform: Callable[[], Move]) -> dict[str, Any]:
    """An execution whose work has passed to another just ends."""
    try:
        move = perform()
    except OvertakenError:
        move = Move(next="Done")
    logger.info("Moving on", next=move.next)
    return move.model_dump()
