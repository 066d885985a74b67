"""The steps that turn a plan's rows into a dataset: Prepare, Process, Select, Reprocess and Split."""

import json
from collections.abc import Sequence
from functools import cached_property

from nestling.aws.image_cache import ImageCache
from nestling.aws.jobs import JobState
from nestling.aws.plans import as_prepared, has_backbone, has_backbones
from nestling.core.dataset.patches import patch_sample
from nestling.core.dataset.pixel_range import PixelRange, Range, in_words
from nestling.core.dataset.rows import DataReport, Row
from nestling.core.dataset.splits import DatasetSummary
from nestling.core.errors import OvertakenError
from nestling.core.models.backbones import WEIGHTS_FILE
from nestling.core.models.selection import LIGHTER
from nestling.core.runs.run import Plan, UnpreparedBackbones
from nestling.core.settings.schema import ModelSettings
from nestling.core.storage import released
from nestling.pipeline.jobs.requests import Request
from nestling.pipeline.train import records
from nestling.pipeline.train.run_job import RunJob

# A function has neither the time nor the memory to read a larger cache, so the job finds out for itself.
MAX_SHARDS_CHECKED = 2_000
ROWS_SAMPLED = 2_000


class Prepare(RunJob):
    """Fetches the backbone's weights and exports it, unless the stack has it already."""

    def is_cached(self) -> bool:
        return has_backbones(self.bucket, self.plan)

    def request(self, name: str) -> Request:
        inputs = {"weights": weights_uri(self.settings.model)} if self.settings.model.weights else {}
        return self.requests.processing(
            name, released.PREPARE_JOB, self.settings.processing, arguments=self.arguments, inputs=inputs
        )

    def collect(self, job: JobState) -> None:
        optional = (each for each in self.plan.for_each_backbone() if each.is_optional)
        if not (lacked := [each.backbone_key for each in optional if not has_backbone(self.bucket, each)]):
            return
        self.bucket.write(self.keys.unprepared, UnpreparedBackbones(keys=lacked))
        self.run.warn(
            f"{LIGHTER.backbone} could not be prepared, so the run went on without it, and may be slower. "
            f"`nestling logs {self.run.id} --step prepare` says why."
        )


def weights_uri(model: ModelSettings) -> str:
    return f"{model.weights.removesuffix(WEIGHTS_FILE).rstrip('/')}/{WEIGHTS_FILE}"


class Process(RunJob):
    """Fetches, verifies, decodes and embeds the images that the cache lacks."""

    def estimate_new_images(self, rows: Sequence[Row]) -> int:
        """How many of the run's rows the cache lacks, judged from a sample of them."""
        if self.plan.force or not (cache := self._readable_cache()):
            return len(rows)
        sample = rows[:: 1 + len(rows) // ROWS_SAMPLED]
        return round(len(rows) * len(cache.unprocessed(sample)) / len(sample))

    def is_cached(self) -> bool:
        # Only the job can see whether a pixel range still fits.
        if self._expected_range or not (cache := self._readable_cache()):
            return False
        rows = list(self.bucket.read_lines(self.keys.rows, Row))
        return not cache.unprocessed(rows, patch_sample(rows, self.plan.backbone_config))

    def request(self, name: str) -> Request:
        job = self.settings.processing
        earlier = ["--earlier-range", json.dumps(self._earlier_range)] if self._earlier_range else []
        return self.requests.processing(
            name, released.PROCESS_JOB, job, arguments=self.arguments + earlier, instances=job.instances
        )

    def collect(self, job: JobState) -> None:
        if not (found := self.bucket.find(self.keys.pixel_range, PixelRange)):
            return
        self.run.pixel_range, earlier = found.range, self._earlier_range
        self.run.note(f"Images of more than 8 bits are read from {in_words(found.range)}.")
        if earlier and earlier != found.range and not self.settings.dataset.pixel_range:
            self.run.warn(
                f"The images' values no longer fit the project's range of {in_words(earlier)}, so it has "
                "changed. If the camera has not, check the images or set dataset.pixel_range."
            )

    def _readable_cache(self) -> ImageCache | None:
        cache = ImageCache.of(self.bucket, self.plan, self._expected_range)
        return None if cache.has_more_shards_than(MAX_SHARDS_CHECKED) else cache

    @property
    def _expected_range(self) -> Range | None:
        given = self.settings.dataset.pixel_range
        return (given[0], given[1]) if given else self._earlier_range

    @cached_property
    def _earlier_range(self) -> Range | None:
        """The pixel range of the newest other run that finished Process on the project's own images."""
        runs = self.services.runs.newest_first(self.run.project)
        others = (run for run in runs if run.id != self.run.id and not run.promoted_from)
        return next((run.pixel_range for run in others if run.step("process").status == "done"), None)


class Select(RunJob):
    """Compares the backbone configurations that `model.prefer` allows, on a sample of train and validation.

    Its result lies beside the plan, and `read_plan` applies it for every later step.
    """

    def is_needed(self) -> bool:
        return bool(self.plan.passes)

    def is_cached(self) -> bool:
        if self.plan.keep and self.plan.keep.passes:
            self.bucket.write(self.keys.backbone_selection, self.plan.keep.passes)
        return bool(self.bucket.head(self.keys.backbone_selection))

    def request(self, name: str) -> Request:
        job = self.settings.processing
        return self.requests.processing(name, "training.jobs.select", job, arguments=self.arguments)

    def collect(self, job: JobState) -> None:
        # Split writes the report afresh, and would not know that this job had to restore the ledger.
        self.run.warn(*self.bucket.read(self.keys.data_report, DataReport).warnings)


class Reprocess(Process):
    """Embeds the rest of the images, if Select chose another configuration than the plan started with."""

    def is_needed(self) -> bool:
        first = as_prepared(self.bucket, self.bucket.read(self.keys.plan, Plan))
        return self.plan.backbone_key != first.backbone_key


class Split(RunJob):
    """Gives each image its split, and writes the dataset."""

    def request(self, name: str) -> Request:
        job = self.settings.processing
        return self.requests.processing(name, released.SPLIT_JOB, job, arguments=self.arguments)

    def collect(self, job: JobState) -> None:
        report = self.bucket.read(self.keys.data_report, DataReport)
        if self.plan.passes and not self._has_dataset():
            self.run.warn(*report.warnings)
            released.plan_afresh(self.run.steps)
            records.save(self.services, self.run)
            raise OvertakenError(self.run.id)  # The sweep starts the execution that plans it.
        summary = self.bucket.read(self.keys.summary, DatasetSummary)
        self.run.splits, self.run.families = summary.splits, summary.families
        self.run.task = summary.task
        self.run.warn(*report.summary())

    def _has_dataset(self) -> bool:
        summary = self.bucket.find(self.keys.summary, DatasetSummary)
        return bool(summary and summary.backbone_key == self.plan.backbone_key)
