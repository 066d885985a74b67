"""What a state machine sends to its function."""

import json
from contextlib import suppress

from pydantic import BaseModel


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
