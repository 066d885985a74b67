"""What the job behind each step of a run has in common."""

from dataclasses import dataclass

from nestling.aws.jobs import JobState
from nestling.core import layout
from nestling.core.layout import RunKeys
from nestling.core.runs import Plan, Run
from nestling.core.steps import JobKind
from nestling.pipeline.job_requests import Request, Requests
from nestling.pipeline.job_steps import JobStep
from nestling.pipeline.services import Services


@dataclass
class RunJob:
    services: Services
    run: Run
    plan: Plan

    def __post_init__(self) -> None:
        self.bucket, self.keys = self.services.bucket, RunKeys(self.run.id)
        self.requests = Requests(self.services.stack, self.run.project, self.plan.code)
        self.settings = self.plan.settings
        self.arguments = ["--bucket", self.bucket.name, "--run", self.run.id]
        self.backbone = self.bucket.uri(layout.backbone(self.plan.backbone_key))

    def step(self) -> JobStep:
        return self._step("processing", type(self).__name__)

    def is_cached(self) -> bool:
        return False

    def request(self, name: str) -> Request:
        raise NotImplementedError

    def collect(self, job: JobState) -> None:
        """Note the completed job's result on the run."""

    def _step(self, kind: JobKind, state: str) -> JobStep:
        return JobStep(kind, state, self.run.id, self.request)
