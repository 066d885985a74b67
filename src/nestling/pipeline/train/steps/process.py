"""Process: fetch, verify, decode and embed the images that the cache lacks."""

import json
from functools import cached_property

from nestling.aws.image_cache import ImageCache
from nestling.aws.jobs import JobState
from nestling.core.patches import patch_sample
from nestling.core.pixel_range import PixelRange, Range, in_words
from nestling.core.rows import Row
from nestling.pipeline.job_requests import Request
from nestling.pipeline.train.run_job import RunJob

# A function has neither the time nor the memory to read a larger cache, so the job finds out for itself.
MAX_SHARDS_CHECKED = 2_000


class Process(RunJob):
    def is_cached(self) -> bool:
        if self.settings.dataset.pixel_range or self._earlier_range:
            return False  # Only the job can see whether the range still fits.
        cache = ImageCache.of(self.bucket, self.plan)
        if cache.has_more_shards_than(MAX_SHARDS_CHECKED):
            return False
        rows = list(self.bucket.read_lines(self.keys.rows, Row))
        return not cache.unprocessed(rows, patch_sample(rows, self.plan.recipe))

    def request(self, name: str) -> Request:
        job = self.settings.processing
        earlier = ["--earlier-range", json.dumps(self._earlier_range)] if self._earlier_range else []
        return self.requests.processing(
            name, "training.jobs.process", job, arguments=self.arguments + earlier, instances=job.instances
        )

    def collect(self, job: JobState) -> None:
        if not (found := self.bucket.find(self.keys.pixel_range, PixelRange)):
            return
        self.run.pixel_range, earlier = found.range, self._earlier_range
        note = f"Images of more than 8 bits are read from {in_words(found.range)}."
        self.run.notes = list(dict.fromkeys([*self.run.notes, note]))
        if earlier and earlier != found.range and not self.settings.dataset.pixel_range:
            self.run.warn(
                f"The images' values no longer fit the project's range of {in_words(earlier)}, so it has "
                "changed. If the camera has not, check the images or set dataset.pixel_range."
            )

    @cached_property
    def _earlier_range(self) -> Range | None:
        """That of the newest other run that got as far as this."""
        others = (run for run in self.services.runs.newest_first(self.run.project) if run.id != self.run.id)
        return next((run.pixel_range for run in others if run.step("process").status == "done"), None)
