"""Driving a job from a command, which does what a state machine otherwise would: it creates, and waits."""

import time
from collections.abc import Callable

from botocore.exceptions import ClientError

from nestling.aws.clients import failure_of
from nestling.aws.jobs import JobState
from nestling.core.errors import InputError
from nestling.core.runs.steps import JobRef, Move, Step
from nestling.pipeline.jobs.driver import JobStep, drive
from nestling.pipeline.services import Services

Watcher = Callable[[JobRef], object]


def run_to_end(
    services: Services,
    step: Step,
    job: JobStep,
    *,
    starting: Watcher = lambda job: None,
    waiting: Watcher = lambda job: None,
) -> JobState:
    """`starting` is told of each job before it is created, and `waiting` as often as it is polled."""
    refusal = None
    while isinstance(move := drive(services, step, job, refusal), Move):
        if move.request:
            starting(step.jobs[-1])
            try:
                services.jobs.create(job.kind, move.request)
                refusal = None
            except ClientError as error:
                refusal = failure_of(error, "SageMaker refused the job. ")
                if refusal.code == "ValidationException" and not refusal.is_queue:
                    raise InputError(str(refusal)) from error
        elif step.awaiting_job:
            waiting(step.jobs[-1])
            time.sleep(min(move.seconds / 2, 30))
        else:
            if refusal:  # Its name was never taken, and `rejoin` stops at the first that is free.
                step.jobs.pop()
            time.sleep(move.seconds)
    return move


def rejoin(services: Services, name: str, job: JobStep, has_result: Callable[[], bool]) -> Step:
    """The step as an earlier command left it, found from its jobs' names, so that it needs no record."""
    step = Step(name=name)
    while state := services.jobs.state(attempt := job.next_attempt(services, step)):
        step.jobs.append(attempt)
        step.awaiting_job = state.status == "running" or (state.status == "completed" and has_result())
    return step
