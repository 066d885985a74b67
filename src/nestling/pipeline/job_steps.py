"""Taking a step through its SageMaker job: fresh names, waiting, and retries."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from nestling.aws.jobs import JobState
from nestling.core.errors import NestlingError
from nestling.core.steps import JobKind, JobRef, Move, Step, poll_seconds
from nestling.pipeline.job_requests import Request
from nestling.pipeline.services import Services

MAX_SETBACKS = 12
_PASSING = re.compile(r"CapacityError|Throttl|ResourceLimitExceeded|InternalServerError|ServiceUnavailable")
_NO_QUOTA = "is 0 Instances"


class JobFailedError(NestlingError):
    """A step's job failed in a way that another attempt would not mend."""


@dataclass(frozen=True)
class JobStep:
    kind: JobKind
    state: str
    """The state that creates the job."""
    owner: str
    """Goes into the job's name, to say whose it is."""
    request: Callable[[str], Request]
    """Builds the request for a job of the given name."""


def drive(services: Services, step: Step, job: JobStep, error: str | None) -> Move | JobState:
    """The completed job, or the move towards it. `error` is what the state machine caught, if anything."""
    step.begin()
    if step.awaiting_job:
        state = services.jobs.state(step.jobs[-1])
        if state and state.status == "completed":
            return state
        if state and state.status == "running":
            return Move(next="Wait", seconds=poll_seconds(step.elapsed))
        step.awaiting_job = False
        # With neither a job nor an error, the last execution died before it could create the job.
        if reason := state.reason if state else error:
            return _back_off(step, reason)
    limit = 32 if job.kind == "tuning" else 63
    name = services.stack.resource(job.owner, step.name, len(step.jobs) + 1, limit=limit)
    request = job.request(name)
    step.jobs.append(JobRef(kind=job.kind, name=name))
    step.awaiting_job = True
    return Move(next=job.state, request=request)


def _back_off(step: Step, reason: str) -> Move:
    if not _PASSING.search(reason) or _NO_QUOTA in reason:
        raise JobFailedError(reason)
    if step.setbacks >= MAX_SETBACKS:
        raise JobFailedError(f"Gave up after {step.setbacks + 1} attempts. {reason}")
    step.setbacks += 1
    return Move(next="Wait", seconds=min(3 ** (step.setbacks - 1), 1800))
