"""The job behind each step of a run: whether it is needed, its request, and what its result tells the run."""

from nestling.aws.image_cache import ImageCache
from nestling.aws.jobs import JobState
from nestling.core import layout
from nestling.core.datasets import DatasetSummary
from nestling.core.evaluation import Evaluation
from nestling.core.rows import DataReport, Row
from nestling.core.runs import Plan
from nestling.pipeline.job_requests import Request
from nestling.pipeline.release import decisions
from nestling.pipeline.train.plan import weights_uri
from nestling.pipeline.train.run_job import RunJob
from nestling.pipeline.train.training import Train
from nestling.pipeline.train.tuning import Tune

# A function has neither the time nor the memory to read a larger cache, so the job finds out for itself.
MAX_SHARDS_CHECKED = 2_000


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
        cache = ImageCache(self.bucket, self.plan.backbone_key)
        if cache.has_more_shards_than(MAX_SHARDS_CHECKED):
            return False
        return not cache.unprocessed(list(self.bucket.read_lines(self.keys.rows, Row)))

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


class Evaluate(RunJob):
    def request(self, name: str) -> Request:
        arguments = list(self.arguments)
        self.run.baseline = decisions.observe(self.services, self.run.project).baseline()
        if self.run.baseline and (live := self._run_of(self.run.baseline)):
            arguments += ["--live-run", live, "--live-version", str(self.run.baseline)]
        job = self.settings.evaluation
        return self.requests.processing(name, "training.jobs.evaluate", job, arguments=arguments)

    def collect(self, job: JobState) -> None:
        self.run.accuracy = self.bucket.read(self.keys.evaluation, Evaluation).scores.accuracy.value

    def _run_of(self, version: int) -> str | None:
        return self.services.registry.version(self.run.project, version).run


def jobs_for(plan: Plan) -> dict[str, type[RunJob]]:
    """By the name of the step."""
    train = Tune if plan.settings.tuning.trials > 1 else Train
    return {"prepare": Prepare, "process": Process, "split": Split, "train": train, "evaluate": Evaluate}
