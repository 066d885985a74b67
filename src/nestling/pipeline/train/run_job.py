"""What the job behind each step of a run has in common."""

from dataclasses import dataclass
from typing import ClassVar

from nestling.aws.jobs import JobState
from nestling.core.runs.run import Plan, Run
from nestling.core.runs.steps import ADVANCE, Failure, JobKind, Transition
from nestling.core.storage import layout
from nestling.core.storage.layout import RunKeys
from nestling.pipeline.jobs.driver import JobStep, drive
from nestling.pipeline.jobs.requests import Request, Requests
from nestling.pipeline.services import Services
from nestling.pipeline.train import records


@dataclass
class RunJob:
    """A subclass's name is the transition that has the state machine create its job."""

    kind: ClassVar[JobKind] = "processing"

    services: Services
    run: Run
    plan: Plan

    def __post_init__(self) -> None:
        self.bucket, self.keys = self.services.bucket, RunKeys(self.run.id)
        self.requests = Requests(self.services.stack, self.run.project, self.plan.code)
        self.settings = self.plan.settings
        self.arguments = ["--bucket", self.bucket.name, "--run", self.run.id]
        self.backbone = self.bucket.uri(layout.backbone(self.plan.backbone_key))

    @classmethod
    def run_step(cls, services: Services, run: Run, caught: Failure | None) -> Transition:
        return cls(services, run, records.plan_of(services, run)).advance(caught)

    def advance(self, caught: Failure | None) -> Transition:
        """Take the run's current step as far as it can go without waiting."""
        step, transition = self.run.current, ADVANCE
        assert step
        job = JobStep(self.kind, self.run.id, self.request, type(self).__name__)
        if not self.is_needed():
            step.end("skipped")
        elif not (step.awaiting_job or self.plan.force) and self.is_cached():
            step.end(cached=True)
        elif isinstance(outcome := drive(self.services, step, job, caught), Transition):
            transition = outcome
        else:
            step.awaiting_job = False
            self.collect(outcome)
            step.end()
        records.save(self.services, self.run)
        return transition

    def is_needed(self) -> bool:
        return True

    def is_cached(self) -> bool:
        """Whether earlier work spares the job. If so, this notes that work's result on the run."""
        return False

    def request(self, name: str) -> Request:
        raise NotImplementedError

    def collect(self, job: JobState) -> None:
        """Note the completed job's result on the run."""
