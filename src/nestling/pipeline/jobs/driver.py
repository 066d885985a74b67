"""The job driver: it names, polls and retries the SageMaker job behind a step, and logs steps."""

import logging
import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from nestling.aws.jobs import JobState
from nestling.core.errors import NestlingError
from nestling.core.runs.steps import Failure, JobKind, JobRef, Step, Transition, poll_seconds
from nestling.core.storage.documents import now
from nestling.pipeline.jobs.requests import Request
from nestling.pipeline.services import Services

MAX_RETRIES = 12
MAX_QUEUE_SECONDS = 24 * 3600
_log = logging.getLogger(__name__)


class JobFailedError(NestlingError):
    """A step's job failed in a way that another attempt would not mend."""


@dataclass(frozen=True)
class JobStep:
    kind: JobKind
    owner: str
    """Goes into the job's name, to say whose it is."""
    request: Callable[[str], Request]
    """Builds the request for a job of the given name."""
    state: str = "Start"
    """The transition that has a state machine create the job."""

    def next_attempt(self, services: Services, step: Step) -> JobRef:
        limit = 32 if self.kind == "tuning" else 63
        name = services.stack.resource(self.owner, step.name, len(step.jobs) + 1, limit=limit)
        return JobRef(kind=self.kind, name=name)


def drive(services: Services, step: Step, job: JobStep, caught: Failure | None) -> Transition | JobState:
    """The completed job, or the transition towards it. `caught` is why the last one could not be created."""
    step.begin()
    if step.awaiting_job:
        state = services.jobs.state(step.jobs[-1])
        if state and state.status == "completed":
            return state
        if state and state.status == "running":
            return Transition(next="Wait", seconds=poll_seconds(step.elapsed))
        step.awaiting_job = False
        # With neither a job nor an error, the last execution died before it could create the job.
        if failure := state.failure if state else caught:
            return back_off(step, failure)
    attempt = job.next_attempt(services, step)
    request = job.request(attempt.name)
    step.jobs.append(attempt)
    step.awaiting_job = True
    return Transition(next=job.state, request=request)


def back_off(step: Step, failure: Failure) -> Transition:
    """Wait before another attempt, or raise if `failure` is not one that passes."""
    # Waiting in a queue is free, so only time bounds it. A job that broke was paid for, so those count.
    if failure.is_queue:
        step.queued = step.queued or now()
        step.waits = attempts = step.waits + 1
        spent = (now() - step.queued).total_seconds() > MAX_QUEUE_SECONDS
    elif failure.is_crash:
        step.queued = None
        step.setbacks = attempts = step.setbacks + 1
        spent = attempts > MAX_RETRIES
    elif failure.exceeds_quota:
        raise JobFailedError(f"{failure} Raise that quota, or ask for fewer hosts or another instance type.")
    else:
        raise JobFailedError(str(failure))
    if spent:
        raise JobFailedError(f"Gave up after {step.waits + step.setbacks} attempts. {failure}")
    longest = min(3 ** min(attempts - 1, 6), 600)
    _log.info("Step will try again", extra={"step": step.name, "reason": str(failure)})
    # Runs that were refused together must not come back together.
    return Transition(next="Wait", seconds=random.randint((longest + 1) // 2, longest))


def log_changes(before: Iterable[Step], after: Iterable[Step], reasons: Sequence[str]) -> None:
    """Call it once `after` is stored, so that the log tells only of what holds."""
    for old, step in zip(before, after, strict=True):
        if step.started != old.started:
            _log.info("Step started", extra={"step": step.name})
        if step.status not in (old.status, "pending", "running"):
            explained = step.status != "done" or step.name == "gate"
            reason = "Earlier work was reused." if step.cached else " ".join(reasons) if explained else ""
            facts = {"step": step.name, "status": step.status, "seconds": step.seconds, "reason": reason}
            _log.info("Step ended", extra=facts)
