"""The training job of a run."""

from nestling.aws.jobs import JobState
from nestling.pipeline.job_requests import Request
from nestling.pipeline.job_steps import JobStep
from nestling.pipeline.train.run_job import RunJob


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
