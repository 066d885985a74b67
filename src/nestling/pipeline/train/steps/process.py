"""Process: fetch, verify, decode and embed the images that the cache lacks."""

from nestling.aws.image_cache import ImageCache
from nestling.core.rows import Row
from nestling.pipeline.job_requests import Request
from nestling.pipeline.train.run_job import RunJob

# A function has neither the time nor the memory to read a larger cache, so the job finds out for itself.
MAX_SHARDS_CHECKED = 2_000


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
