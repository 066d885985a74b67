"""The job behind each step of a run: whether it is needed, its request, and what its result tells the run."""

from dataclasses import dataclass

from nestling.aws.image_cache import ImageCache
from nestling.aws.jobs import JobState
from nestling.core import layout
from nestling.core.datasets import DatasetSummary
from nestling.core.evaluation import Evaluation
from nestling.core.layout import RunKeys
from nestling.core.rows import DataReport, Row
from nestling.core.runs import Plan, Run
from nestling.core.steps import JobKind
from nestling.pipeline.job_requests import Request, Requests
from nestling.pipeline.job_steps import JobStep
from nestling.pipeline.release import decisions
from nestling.pipeline.services import Services
from nestling.pipeline.train.plan import weights_uri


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


class Prepare(RunJob):
    def is_cached(self) -> bool:
        return self.bucket.head(layout.backbone_marker(self.plan.backbone_key)) is not None

    def request(self, name: str) -> Request:
        inputs = {"weights": weights_uri(self.settings.model)} if self.settings.model.weights else {}
        return self.requests.processing(
            name, "training.jobs.prepare", self.settings.processing, arguments=self.arguments, inputs=inputs
        )


class Process(RunJob):
    def is_cached(self) -> bool:
        rows = list(self.bucket.read_lines(self.keys.rows, Row))
        return not ImageCache(self.bucket, self.plan.backbone_key).unprocessed(rows)

    def request(self, name: str) -> Request:
        job = self.settings.processing
        return self.requests.processing(
            name, "training.jobs.process", job, arguments=self.arguments, instances=job.instances
        )


class Split(RunJob):
    def request(self, name: str) -> Request:
        job = self.settings.processing
        return self.requests.processing(name, "training.jobs.split", job, arguments=self.arguments)

    def collect(self, job: JobState) -> None:
        self.run.splits = self.bucket.read(self.keys.summary, DatasetSummary).splits
        report = self.bucket.read(self.keys.data_report, DataReport)
        self.run.warn(*report.summary())


class Train(RunJob):
    def step(self) -> JobStep:
        return self._step("training", "Train")

    def request(self, name: str) -> Request:
        channels = {
            "dataset": self.bucket.uri(self.keys.dataset),
            "plan": self.bucket.uri(self.keys.plan),
            "backbone": self.backbone,
        }
        output = self.bucket.uri(self.keys.training)
        return self.requests.training(name, self.settings.training, channels=channels, output=output)

    def collect(self, job: JobState) -> None:
        self.run.model = job.description["ModelArtifacts"]["S3ModelArtifacts"]


class Evaluate(RunJob):
    def request(self, name: str) -> Request:
        arguments = list(self.arguments)
        self.run.baseline = decisions.observe(self.services, self.run.project).wanted()
        if self.run.baseline and (live := self._run_of(self.run.baseline)):
            arguments += ["--live-run", live, "--live-version", str(self.run.baseline)]
        job = self.settings.evaluation
        return self.requests.processing(name, "training.jobs.evaluate", job, arguments=arguments)

    def collect(self, job: JobState) -> None:
        self.run.accuracy = self.bucket.read(self.keys.evaluation, Evaluation).scores.accuracy.value

    def _run_of(self, version: int) -> str | None:
        return self.services.registry.version(self.run.project, version).run


JOBS: dict[str, type[RunJob]] = {
    "prepare": Prepare,
    "process": Process,
    "split": Split,
    "train": Train,
    "evaluate": Evaluate,
}
