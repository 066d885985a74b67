"""Split: give each image its split, and write the dataset."""

from nestling.aws.jobs import JobState
from nestling.core.datasets import DatasetSummary
from nestling.core.rows import DataReport
from nestling.pipeline.job_requests import Request
from nestling.pipeline.train.run_job import RunJob


class Split(RunJob):
    def request(self, name: str) -> Request:
        job = self.settings.processing
        return self.requests.processing(name, "training.jobs.split", job, arguments=self.arguments)

    def collect(self, job: JobState) -> None:
        summary = self.bucket.read(self.keys.summary, DatasetSummary)
        self.run.splits, self.run.families = summary.splits, summary.families
        report = self.bucket.read(self.keys.data_report, DataReport)
        self.run.warn(*report.summary())
