"""Process: fetch, verify, decode and embed the images that the cache lacks.

On one host, its job goes on to Split's work. Split then takes the job over, and with it any failure.
"""

import json
from contextlib import suppress
from functools import cached_property

from nestling.aws.backbone_cache import has_backbones
from nestling.aws.image_cache import ImageCache
from nestling.aws.jobs import JobState
from nestling.core.dataset.patches import patch_sample
from nestling.core.dataset.pixel_range import PixelRange, Range, in_words
from nestling.core.dataset.rows import Row
from nestling.core.runs import costs
from nestling.core.runs.run import Handover
from nestling.core.runs.steps import ADVANCE, Failure, Move
from nestling.core.storage.formats import DamagedError
from nestling.pipeline.jobs.requests import Request
from nestling.pipeline.train import records
from nestling.pipeline.train.run_job import RunJob

# A function has neither the time nor the memory to read a larger cache, so the job finds out for itself.
MAX_SHARDS_CHECKED = 2_000
ROWS_SAMPLED = 2_000


class Process(RunJob):
    def foresee(self) -> None:
        """Note on the run what it will cost, and warn if this step cannot finish in time."""
        rows = list(self.bucket.read_lines(self.keys.rows, Row))
        given = self.settings.dataset.pixel_range
        cache = ImageCache.of(self.bucket, self.plan, (given[0], given[1]) if given else self._earlier_range)
        new = len(rows)
        if not (self.plan.force or cache.has_more_shards_than(MAX_SHARDS_CHECKED)):
            sample = rows[:: 1 + len(rows) // ROWS_SAMPLED]
            new = round(new * len(cache.unprocessed(sample)) / len(sample))
        prepared, recipe = has_backbones(self.bucket, self.plan), self.plan.recipe
        self.run.estimate = costs.estimate(self.settings, recipe, len(rows), new, prepared)
        if self.run.estimate.warning:
            self.run.warn(self.run.estimate.warning)

    def go_on(self, caught: Failure | None) -> Move:
        step = self.run.step("process")
        if not (step.awaiting_job and (handover := self._handover()) and handover.job == step.jobs[-1].name):
            return super().go_on(caught)
        self._note_range()
        step.hand_over(self.run.step("split"), handover.time)
        records.save(self.services, self.run)
        return ADVANCE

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
        module, arguments = "training.jobs.process", self.arguments + earlier
        if job.instances == 1 and self.plan.can_share_job:
            module, arguments = "training.jobs.process_and_split", [*arguments, "--job", name]
        return self.requests.processing(name, module, job, arguments=arguments, instances=job.instances)

    def collect(self, job: JobState) -> None:
        self._note_range()

    def _handover(self) -> Handover | None:
        """Without one, Split has a job of its own."""
        with suppress(DamagedError):
            return self.bucket.find(self.keys.handover, Handover)
        return None

    def _note_range(self) -> None:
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
