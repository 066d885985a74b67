"""The steps of a run or a release, their failures, and what a state machine is told to do next.

A failure's message can hold a class's or a file's name, so its kind is told by its code, which cannot.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, Self

from pydantic import BaseModel, Field

from nestling.core.errors import NestlingError
from nestling.core.storage.documents import Document, now

JobKind = Literal["processing", "training", "tuning", "transform", "compilation"]


class JobRef(BaseModel):
    kind: JobKind
    name: str


class JobSpec(Document):
    """What a job outside a state machine is told. Each such job adds its own fields."""

    jobs: list[JobRef] = Field(default_factory=list)
    """Each attempt is written down before it is created, so that `destroy` can find it."""


class Step(BaseModel):
    name: str
    status: Literal["pending", "running", "done", "failed", "cancelled", "skipped"] = "pending"
    seconds: float = 0
    cached: bool = False
    started: datetime | None = None
    jobs: list[JobRef] = []
    """Every attempt, oldest first."""
    awaiting_job: bool = False
    """The newest job has been handed to the state machine, and its end has not been seen."""
    setbacks: int = 0
    """The retries after a fault of SageMaker's own, such as a dead host, since the step began."""
    waits: int = 0
    """Attempts that were turned away for lack of capacity or quota, or by throttling."""
    queued: datetime | None = None
    """When the present spell of such waits began."""

    @property
    def settled(self) -> bool:
        return self.status in ("done", "skipped")

    @property
    def elapsed(self) -> float:
        if self.status == "running" and self.started:
            return (now() - self.started).total_seconds()
        return self.seconds

    def begin(self) -> None:
        if self.status != "running":
            self.status, self.started, self.cached = "running", now(), False
            self.setbacks, self.waits, self.queued = 0, 0, None

    def end(
        self, status: Literal["done", "failed", "cancelled", "skipped"] = "done", *, cached: bool = False
    ) -> None:
        self.seconds = round(self.elapsed, 1)
        self.status, self.cached = status, cached
        # A failure that was not the job's own leaves the job for a retry to collect.
        self.awaiting_job &= status == "failed"

    def reset(self) -> None:
        self.status, self.seconds, self.cached, self.awaiting_job = "pending", 0, False, False


class Workflow(BaseModel):
    """Something that a state machine takes through steps."""

    steps: list[Step]
    execution: int = 1
    """Numbers the executions: a retry or a recovery is a new execution of the same work."""
    recoveries: int = 0

    def step(self, name: str) -> Step:
        return next(step for step in self.steps if step.name == name)

    @property
    def current(self) -> Step | None:
        return next((step for step in self.steps if not step.settled), None)

    def require_turn(self, name: str, known: Collection[str]) -> None:
        """No step may be passed over: neither one that this nestling lacks, nor one that has not finished."""
        for step in (name, *(step.name for step in self.steps)):
            if step not in known:
                raise NestlingError(f"This nestling has no step {step!r}. Its steps are {', '.join(known)}.")
        if not self.step(name).settled and self.current and self.current.name != name:
            raise NestlingError(f"The {name} step cannot begin, as {self.current.name} has not finished.")

    def close_steps(self, status: Literal["failed", "cancelled", "skipped"]) -> None:
        for step in self.steps:
            if step.status == "running":
                step.end(status)


class Transition(BaseModel):
    """A function's answer to its state machine: what to do next, and what that needs."""

    next: str
    seconds: int = 0
    request: dict[str, Any] = {}
    passed: bool = False


# This step has no more to do, so the execution goes on to the first one that has.
ADVANCE = Transition(next="Advance")


def poll_seconds(elapsed: float) -> int:
    """Quick while a wait is young, and slow later, so that a long one fits in an execution's history."""
    return int(min(max(elapsed / 20, 1), 300))


_QUEUE_CODES = ("CapacityError", "InsufficientCapacity", "Throttling", "TooManyRequests")
_CRASH_CODES = ("InternalServerError", "InternalFailure", "InternalError", "ServiceUnavailable")
# SageMaker gives these only a general code. They are matched at the start, where no user's text can stand.
_QUEUE_OPENINGS = ("Rate exceeded", "Could not find endpoint config")
_QUOTA = re.compile(r" is (\d+) Instances(?:, with current .* request delta of (\d+))?")
_SDK_CODE = re.compile(r"\([^()]*Error Code: (\w+)[^()]*\)\s*$")
_LEADING_CODE = re.compile(r"\w+(?=:|$)")


@dataclass(frozen=True)
class Failure:
    code: str
    message: str
    """AWS's own, from its first word."""
    context: str = ""
    """What people are told before the message."""

    @classmethod
    def of_job(cls, failure_reason: str, words: str) -> Self:
        """SageMaker begins a FailureReason with its own code, such as `AlgorithmError:`."""
        code = _LEADING_CODE.match(failure_reason)
        return cls(code[0] if code else "", words)

    @classmethod
    def of_state(cls, error: str, cause: str) -> Self:
        """What a state machine caught. Where the error's name is a general one, the cause holds the code."""
        code = _LEADING_CODE.match(cause) if error == "States.TaskFailed" else None
        refusal = _SDK_CODE.search(cause) if error.startswith("SageMaker.") else None
        name = code[0] if code else refusal[1] if refusal else error.rpartition(".")[2]
        return cls(name, cause, f"{error}: ")

    def __str__(self) -> str:
        return self.context + self.message

    @property
    def is_queue(self) -> bool:
        """Nothing was paid for, and waiting will let the same request through."""
        if self._kind == "ResourceLimitExceeded":
            return not self.exceeds_quota
        was_refused = bool(self.context)
        return self._kind in _QUEUE_CODES or (was_refused and self.message.startswith(_QUEUE_OPENINGS))

    @property
    def is_crash(self) -> bool:
        """The fault was SageMaker's own, such as a lost host."""
        return self._kind in _CRASH_CODES

    @property
    def exceeds_quota(self) -> bool:
        """The request is larger than the account's whole quota, so it would not fit if all else ended."""
        quota = self._kind == "ResourceLimitExceeded" and _QUOTA.search(self.message)
        return bool(quota and int(quota[1]) < int(quota[2] or 1))

    @property
    def _kind(self) -> str:
        return self.code.removesuffix("Exception")
