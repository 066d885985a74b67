"""Compares the candidate with its baselines: the live version, and those that were live before it."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from itertools import compress
from tarfile import TarError
from typing import Any

import numpy as np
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
from nestling.core.gate.trade import Footprint
from nestling.core.storage.formats import DamagedError
from nestling.core.storage.layout import RunKeys
from nestling.core.tasks.documents import BaseComparison, BasePrediction
from nestling.serving.answers import Answers
from nestling.serving.card import ModelError
from nestling.serving.policies import Mask
from training.context import JobContext, say
from training.evaluation.footprint import measure_footprint
from training.evaluation.predictor import CachedPredictor
from training.evaluation.scoring import EVALUATORS, AnsweredImages


def _load(job: JobContext, run: str) -> tuple[CachedPredictor, int]:
    """A baseline's model, and the size of its dataset."""
    return CachedPredictor(job, run), job.bucket.read(RunKeys(run).summary, DatasetSummary).size


@contextmanager
def _unless_lost(baseline: Baseline) -> Iterator[None]:
    """Damage to an earlier run must not fail this one. Gate holds a candidate that it left uncompared."""
    try:
        yield
    except (NotFoundError, DamagedError, ValidationError, ModelError, TarError) as error:
        say(f"Version {baseline.version} is left out. {error}")


class BaselineComparison:
    """Each baseline is compared only on the test images whose objects it never learnt from.

    That is all of them, unless the project has been split afresh since.
    """

    def __init__(self, job: JobContext, pool: ThreadPoolExecutor) -> None:
        """The baselines' models are fetched in `pool`, while the candidate is scored."""
        self._job, options = job, job.options
        self._live = (
            Baseline(version=options.live_version, run=options.live_run) if options.live_run else None
        )
        self._former = (job.bucket.find(job.keys.rivals, FormerBaselines) or FormerBaselines()).former
        self.answers: dict[int, Answers] = {}
        """Those of each version that was compared, for all the test images."""
        self.fair: dict[int, Mask] = {}
        """For each version, the test images on which it may be compared."""
        self._live_model: CachedPredictor | None = None
        baselines = filter(None, [self._live, *self._former])
        self._models: dict[str, Future[tuple[CachedPredictor, int]]] = {
            r.run: pool.submit(_load, job, r.run) for r in baselines
        }

    def compare(self, images: AnsweredImages, predictions: Sequence[BasePrediction]) -> dict[str, Any]:
        """The evaluation's fields on its baselines. The live version's answers are added to `predictions`."""
        live = changed = None
        if self._live and (changed := self._changed_labels(self._live)):
            live = self._compare(self._live, images, predictions)
        former = [self._compare(each, images, [p.model_copy() for p in predictions]) for each in self._former]
        figures = [
            BestBaseline(version=each.version, images=each.images, candidate=pair[0], other=pair[1])
            for each in (live, *former)
            if each and (pair := each.headlines)
        ]
        fair = self.fair.get(self._live.version) if self._live else None
        return {
            "comparison": live,
            "best": max(figures, key=lambda each: each.loss, default=None),
            "relabelled": changed if live else None,
            "leaked_to_live": None if fair is None else int((~fair).sum()) or None,
        }

    def heavier_live(self) -> Footprint | None:
        """The live version's footprint, if it has been compared and is not a student."""
        model = self._live_model
        return measure_footprint(model.folder) if model and not model.is_student else None

    def _compare(
        self, baseline: Baseline, images: AnsweredImages, predictions: Sequence[BasePrediction]
    ) -> BaseComparison | None:
        loaded = None
        with _unless_lost(baseline):
            pending = self._models.pop(baseline.run)
            loaded = *pending.result(), self._never_learnt(baseline, images.rows)
        if not loaded:
            return None
        model, size, fair = loaded
        self.fair[baseline.version] = fair
        if not fair.any():
            return None
        if baseline is self._live:
            self._live_model = model
        say(f"Scoring version {baseline.version} on the same images")
        theirs = model.answer_test(images.rows, is_candidate=False)
        self.answers[baseline.version] = theirs = replace(theirs, classes=self._renamed(theirs.classes))
        compared, ours = list(compress(predictions, fair)), images.answers.take(fair)
        return EVALUATORS[images.task].compare(compared, ours, theirs.take(fair), baseline.version, size)

    def _never_learnt(self, baseline: Baseline, rows: Sequence[DatasetRow]) -> Mask:
        """Marks the rows that are not in the baseline's train or validation split, nor any relative."""
        tested = {row.sha256 for row in rows}
        theirs = self._job.bucket.read_splits(baseline.run, "train", "validation")
        learnt = tested.intersection(row.sha256 for row in theirs)
        families = {row.family for row in rows if row.sha256 in learnt} - {None}
        return np.array([row.sha256 not in learnt and row.family not in families for row in rows], bool)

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
        for row in bucket.read_splits(run, *SPLITS):
            yield row.sha256, frozenset(classes[number] for number in row.numbers)

    def _renamed(self, classes: list[str]) -> list[str]:
        return [renamed(name, self._job.plan.settings.labels.rename) for name in classes]
