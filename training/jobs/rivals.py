"""Setting the candidate beside the live version, and beside those that were live before it."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from nestling.core.datasets import SPLITS, DatasetRow, DatasetSummary
from nestling.core.decay import BestEver, Relabelled, Rival, Rivals, relabelled
from nestling.core.errors import NotFoundError
from nestling.core.layout import RunKeys
from nestling.core.renames import renamed
from nestling.core.runs import Run
from nestling.core.tasks.documents import BaseComparison, BasePrediction
from training.jobs.context import Job, say
from training.jobs.scoring import Contestant
from training.tasks import TASKS
from training.tasks.task import Answered


def contestant(job: Job, run: str) -> Contestant:
    artifact = job.bucket.read(RunKeys(run).record, Run).model
    assert artifact
    return Contestant(job, artifact, job.scratch / run)


class Contest:
    """An image keeps its split for the life of the project, so no rival trained on the test images."""

    def __init__(self, job: Job, pool: ThreadPoolExecutor) -> None:
        """The rivals' models are fetched in `pool`, while the candidate is scored."""
        self._job, options = job, job.options
        self._live = Rival(version=options.live_version, run=options.live_run) if options.live_run else None
        self._former = (job.bucket.find(job.keys.rivals, Rivals) or Rivals()).former
        rivals = filter(None, [self._live, *self._former])
        self._models: dict[str, Future[Contestant]] = {
            r.run: pool.submit(contestant, job, r.run) for r in rivals
        }

    def hold(
        self, rows: Sequence[DatasetRow], predictions: Sequence[BasePrediction], given: Answered
    ) -> dict[str, Any]:
        """The evaluation's fields on its rivals. The live version's answers are noted in `predictions`."""
        live = self._live and self._meet(self._live, rows, predictions, given)
        met = [live] if live else []
        for rival in self._former:
            try:
                met.append(self._meet(rival, rows, [each.model_copy() for each in predictions], given))
            except NotFoundError as error:
                say(f"Version {rival.version} is left out. {error}")
        figures = [
            BestEver(version=each.version, images=each.images, candidate=pair[0], other=pair[1])
            for each in met
            if (pair := each.headlines)
        ]
        return {
            "comparison": live,
            "best": max(figures, key=lambda each: each.loss, default=None),
            "relabelled": self._live and self._changed_labels(self._live),
        }

    def _meet(
        self, rival: Rival, rows: Sequence[DatasetRow], predictions: Sequence[BasePrediction], given: Answered
    ) -> BaseComparison:
        say(f"Scoring version {rival.version} on the same images")
        job, model = self._job, self._models.pop(rival.run).result()
        other = Answered(self._renamed(model.card.classes), model.answer(rows, check=False))
        size = job.bucket.read(RunKeys(rival.run).summary, DatasetSummary).size
        return TASKS[job.plan.task].compare(predictions, given, other, rival.version, size)

    def _changed_labels(self, live: Rival) -> Relabelled:
        before = dict(self._labels(live.run))
        return relabelled(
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
