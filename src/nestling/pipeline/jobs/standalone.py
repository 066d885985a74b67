"""Runs a job outside a state machine, for `label`, `evaluate`, `watch`, `suggest` and `compile`."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, Self

from botocore.exceptions import ClientError

from nestling.aws.clients import failure_of
from nestling.aws.jobs import JobState
from nestling.core.errors import InputError
from nestling.core.runs.steps import JobRef, JobSpec, Step, Transition
from nestling.core.settings.sections import JobSettings
from nestling.pipeline.jobs import code
from nestling.pipeline.jobs.driver import JobStep, drive
from nestling.pipeline.jobs.requests import Request, Requests
from nestling.pipeline.services import Services

OnJob = Callable[[JobRef], object]


class SpecKeys(Protocol):
    """Where a job's spec and its result lie in the bucket."""

    id: str
    spec: str
    result: str


@dataclass(frozen=True)
class StandaloneJob:
    """A job whose name follows from its inputs, so that asking for it again joins the one that is running."""

    services: Services
    id: str
    template: JobStep
    record: OnJob
    """Writes each attempt down before it is created, so that `destroy` can find it."""
    has_result: Callable[[], bool]
    """Whether what a completed attempt wrote is still there."""

    @classmethod
    def from_spec(
        cls,
        services: Services,
        project: str,
        keys: SpecKeys,
        spec: JobSpec,
        *,
        name: str,
        module: str,
        arguments: Sequence[str],
        hosts: JobSettings,
        instances: int = 1,
    ) -> Self:
        """A processing job that reads a stored spec. It runs today's code, as older code may lack the job."""
        bucket = services.bucket

        def request(job_name: str) -> Request:
            return Requests(services.stack, project, code.publish(bucket)).processing(
                job_name,
                f"training.jobs.{module}",
                hosts,
                arguments=["--bucket", bucket.name, *arguments],
                instances=instances,
            )

        def record(job: JobRef) -> None:
            bucket.update(keys.spec, type(spec), lambda stored: stored.jobs.append(job), spec.model_copy)

        template = JobStep("processing", f"{project}-{name}", request)
        return cls(services, keys.id, template, record, lambda: bool(bucket.head(keys.result)))

    @cached_property
    def step(self) -> Step:
        """The attempts so far. They are found by their names, so they need no record of their own."""
        step = Step(name=self.id)
        while state := self.services.jobs.state(attempt := self.template.next_attempt(self.services, step)):
            if not state.description:  # SageMaker would answer alike for every later name.
                break
            step.jobs.append(attempt)
            step.awaiting_job = state.status == "running" or (
                state.status == "completed" and self.has_result()
            )
        return step

    def submit(self) -> JobRef:
        """Create the next attempt, and return without waiting. No attempt may be under way."""
        transition = drive(self.services, self.step, self.template, None)
        assert isinstance(transition, Transition)
        return self._create(transition.request)

    def run(self, on_poll: OnJob = lambda job: None) -> JobState:
        """Submit or join the job, retry it as a state machine would, and return once it has completed."""
        step, refusal = self.step, None
        while isinstance(transition := drive(self.services, step, self.template, refusal), Transition):
            if transition.request:
                try:
                    self._create(transition.request)
                    refusal = None
                except ClientError as error:
                    refusal = failure_of(error, "SageMaker refused the job. ")
                    if refusal.code == "ValidationException" and not refusal.is_queue:
                        raise InputError(str(refusal)) from error
            elif step.awaiting_job:
                on_poll(step.jobs[-1])
                time.sleep(min(transition.seconds / 2, 30))
            else:
                if refusal:  # Its name was never taken, and `step` stops at the first that is free.
                    step.jobs.pop()
                time.sleep(transition.seconds)
        return transition

    def _create(self, request: Request) -> JobRef:
        self.record(job := self.step.jobs[-1])
        self.services.jobs.create(job.kind, request)
        return job


def running_jobs(services: Services, *prefixes: str) -> list[JobRef]:
    """The jobs that are still running for the specs under these prefixes."""
    stored = {key for prefix in prefixes for key in services.bucket.keys(prefix)}
    specs = (key for key in sorted(stored) if key.endswith("/order.json"))
    waiting = (key for key in specs if key.replace("order.json", "output/result.json") not in stored)
    jobs = [job for key in waiting for job in services.bucket.read(key, JobSpec).jobs]
    return [job for job in jobs if (state := services.jobs.state(job)) and state.status == "running"]
