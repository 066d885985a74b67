"""Taking a step through its SageMaker job: fresh names, waiting, and retries."""

import random
import re
from collections.abc import Callable
from dataclasses import dataclass

from nestling.aws.jobs import JobState
from nestling.core.errors import NestlingError
from nestling.core.steps import JobKind, JobRef, Move, Step, poll_seconds
from nestling.pipeline.job_requests import Request
from nestling.pipeline.services import Services

MAX_SETBACKS = 12
MAX_QUEUE_SECONDS = 24 * 3600
_QUEUEING = re.compile(r"CapacityError|Throttl|ResourceLimitExceeded|Could not find endpoint config")
_BROKEN = re.compile(r"InternalServerError|InternalFailure|ServiceUnavailable")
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
            return back_off(step, reason)
    limit = 32 if job.kind == "tuning" else 63
    name = services.stack.resource(job.owner, step.name, len(step.jobs) + 1, limit=limit)
    request = job.request(name)
    step.jobs.append(JobRef(kind=job.kind, name=name))
    step.awaiting_job = True
    return Move(next=job.state, request=request)


def back_off(step: Step, reason: str) -> Move:
    """Wait before another attempt, or raise if `reason` is not one that passes."""
    queueing = _QUEUEING.search(reason) and _NO_QUOTA not in reason
    if not (queueing or _BROKEN.search(reason)):
        raise JobFailedError(reason)
    # Waiting in a queue is free. A job that broke was paid for, so those are counted.
    if step.elapsed > MAX_QUEUE_SECONDS if queueing else step.setbacks >= MAX_SETBACKS:
        raise JobFailedError(f"Gave up after {step.setbacks + 1} attempts. {reason}")
    step.setbacks += 1
    longest = min(3 ** min(step.setbacks - 1, 6), 600)
    # Runs that were refused together must not come back together.
    return Move(next="Wait", seconds=random.randint((longest + 1) // 2, longest))
