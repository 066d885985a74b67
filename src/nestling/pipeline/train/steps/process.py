"""Process: fetch, verify, decode and embed the images that the cache lacks."""

from nestling.aws.image_cache import ImageCache
from nestling.core.patches import patch_sample
from nestling.core.rows import Row
from nestling.pipeline.job_requests import Request
from nestling.pipeline.train.run_job import RunJob

# A function has neither the time nor the memory to read a larger cache, so the job finds out for itself.
MAX_SHARDS_CHECKED = 2_000


class Process(RunJob):
    def is_cached(self) -> bool:
        cache = ImageCache.of(self.bucket, self.plan)
        if cache.has_more_shards_than(MAX_SHARDS_CHECKED):
            return False
        rows = list(self.bucket.read_lines(self.keys.rows, Row))
        return not cache.unprocessed(rows, patch_sample(rows, self.plan.recipe.size))

    def request(self, name: str) -> Request:
        job = self.settings.processing
        return self.requests.processing(
            name, "training.jobs.process", job, arguments=self.arguments, instances=job.instances
        )
