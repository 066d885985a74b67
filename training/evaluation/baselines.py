"""Setting the candidate beside the live version, and beside those that were live before it."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from tarfile import TarError
from typing import Any

from pydantic import ValidationError

from nestling.core.dataset.renames import renamed
from nestling.core.dataset.splits import SPLITS, DatasetRow, DatasetSummary
from nestling.core.errors import NotFoundError
from nestling.core.gate.regression import (
    Baseline,
    BestBaseline,
    FormerBaselines,
    LabelChanges,
    count_label_changes,
)
from nestling.core.runs.run import Run
from nestling.core.storage.formats import DamagedError
from nestling.core.storage.layout import RunKeys
from nestling.core.tasks.documents import BaseComparison, BasePrediction
from nestling.serving.card import ModelError
from training.context import Job, say
from training.evaluation.scoring import CachedPredictor
from training.tasks import TASKS
from training.tasks.task import Answered


def contestant(job: Job, run: str) -> CachedPredictor:
    """The candidate comes as it was trained, since its policy is still to be fitted."""
    record = job.bucket.read(RunKeys(run).record, Run)
    artifact = record.as_trained if run == job.plan.run else record.model
    assert artifact
    return CachedPredictor(job, artifact, job.scratch / run)


def _with_dataset_size(job: Job, run: str) -> tuple[CachedPredictor, int]:
    return contestant(job, run), job.bucket.read(RunKeys(run).summary, DatasetSummary).size


@contextmanager
def _unless_lost(rival: Baseline) -> Iterator[None]:
    """What befell an earlier run must not fail this one. Gate holds a candidate that met no live version."""
    try:
        yield
    except (NotFoundError, DamagedError, ValidationError, ModelError, TarError) as error:
        say(f"Version {rival.version} is left out. {error}")


class BaselineComparison:
    """An image keeps its split for the life of the project, so no rival trained on the test images."""

    def __init__(self, job: Job, pool: ThreadPoolExecutor) -> None:
        """The rivals' models are fetched in `pool`, while the candidate is scored."""
        self._job, options = job, job.options
        self._live = (
            Baseline(version=options.live_version, run=options.live_run) if options.live_run else None
        )
        self._former = (job.bucket.find(job.keys.rivals, FormerBaselines) or FormerBaselines()).former
        self.answers: dict[int, Answered] = {}
        """Those of each version that was met."""
        rivals = filter(None, [self._live, *self._former])
        self._models: dict[str, Future[tuple[CachedPredictor, int]]] = {
            r.run: pool.submit(_with_dataset_size, job, r.run) for r in rivals
        }

    def hold(
        self, rows: Sequence[DatasetRow], predictions: Sequence[BasePrediction], given: Answered
    ) -> dict[str, Any]:
        """The evaluation's fields on its rivals. The live version's answers are noted in `predictions`."""
        live = changed = None
        if self._live and (changed := self._changed_labels(self._live)):
            live = self._meet(self._live, rows, predictions, given)
        met = [live]
        for rival in self._former:
            met.append(self._meet(rival, rows, [each.model_copy() for each in predictions], given))
        figures = [
            BestBaseline(version=each.version, images=each.images, candidate=pair[0], other=pair[1])
            for each in met
            if each and (pair := each.headlines)
        ]
        return {
            "comparison": live,
            "best": max(figures, key=lambda each: each.loss, default=None),
            "relabelled": changed if live else None,
        }

    def _meet(
        self,
        rival: Baseline,
        rows: Sequence[DatasetRow],
        predictions: Sequence[BasePrediction],
        given: Answered,
    ) -> BaseComparison | None:
        found = None
        with _unless_lost(rival):
            found = self._models.pop(rival.run).result()
        if not found:
            return None
        say(f"Scoring version {rival.version} on the same images")
        job, (model, size) = self._job, found
        other = Answered(self._renamed(model.card.classes), model.answer(rows, check=False))
        self.answers[rival.version] = other
        return TASKS[job.plan.task].compare(predictions, given, other, rival.version, size)

    def _changed_labels(self, live: Baseline) -> LabelChanges | None:
        before = None
        with _unless_lost(live):
            before = dict(self._labels(live.run))
        if before is None:
            return None
        return count_label_changes(
            (before[sha], now) for sha, now in self._labels(self._job.plan.run) if sha in before
        )

    def _labels(self, run: str) -> Iterator[tuple[str, frozenset[str]]]:
        """Each image of a run's dataset, by its hash, with its classes as they are called today."""
        bucket, keys = self._job.bucket, RunKeys(run)
        classes = self._renamed(bucket.read(keys.summary, DatasetSummary).classes)
        for split in SPLITS:
            for row in map(DatasetRow.model_validate_json, bucket.open_buffered(keys.split(split, ".jsonl"))):
                yield row.sha256, frozenset(classes[number] for number in row.numbers)

    def _renamed(self, classes: list[str]) -> list[str]:
        return [renamed(name, self._job.plan.settings.labels.rename) for name in classes]
