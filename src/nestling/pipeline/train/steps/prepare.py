"""Prepare: fetch the backbone's weights and export it, unless the stack has it already."""

from nestling.core import layout
from nestling.pipeline.job_requests import Request
from nestling.pipeline.train.plan import weights_uri
from nestling.pipeline.train.run_job import RunJob


class Prepare(RunJob):
    def is_cached(self) -> bool:
        return self.bucket.head(layout.backbone_marker(self.plan.backbone_key)) is not None

    def request(self, name: str) -> Request:
        inputs = {"weights": weights_uri(self.settings.model)} if self.settings.model.weights else {}
        return self.requests.processing(
            name, "training.jobs.prepare", self.settings.processing, arguments=self.arguments, inputs=inputs
        )
