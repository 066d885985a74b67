"""Why SageMaker refused or lost some work, and whether another attempt can mend that.

A failure's message can hold a class's or a file's name, so its kind is told by its code, which cannot.
"""

import re
from dataclasses import dataclass
from typing import Self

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
