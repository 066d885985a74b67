"""Prepare: fetch the backbone's weights and export it, unless the stack has it already."""

from nestling.aws.backbone_cache import has_backbones
from nestling.pipeline.jobs.requests import Request
from nestling.pipeline.train.plan import weights_uri
from nestling.pipeline.train.run_job import RunJob


class Prepare(RunJob):
    def is_cached(self) -> bool:
        return has_backbones(self.bucket, self.plan)

    def request(self, name: str) -> Request:
        inputs = {"weights": weights_uri(self.settings.model)} if self.settings.model.weights else {}
        return self.requests.processing(
            name, "training.jobs.prepare", self.settings.processing, arguments=self.arguments, inputs=inputs
        )
