"""Score one version on a labelled set. It writes only under the evaluation's own prefix."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from nestling.analysis.splits.families import families_of
from nestling.core.dataset.renames import renamed
from nestling.core.dataset.rows import DataReport, Problem, Row
from nestling.core.dataset.splits import DatasetRow, Span
from nestling.core.errors import NestlingError
from nestling.core.gate.statistics import family_sizes
from nestling.core.models.evaluations import Mistake, Part, SetDetails, SetKeys, SetOrder, SetResult
from nestling.core.tasks import TaskName
from nestling.core.tasks.documents import BaseEvaluation, BasePrediction
from nestling.core.tasks.outcomes import outcome
from nestling.serving.card import ModelError
from nestling.serving.images import Floats
from nestling.serving.sessions import cores
from training.context import Job, running, say
from training.evaluation import thresholds
from training.evaluation.leakage import trained_on
from training.evaluation.predictor import PredictedImage, Predictor, embeddings_of
from training.tasks import TASKS
from training.tasks.task import Answered

MISTAKES_LISTED = 1000
MISTAKES_PICTURED = 48
# These images never enter the cache.
_NOWHERE = Span(shard="", offset=0, length=0)


def main() -> None:
    # Twice as many threads as cores, so that a core never waits for a download.
    with running("--evaluation") as job, ThreadPoolExecutor(2 * cores()) as pool:
        try:
            _evaluate(job, pool, SetKeys(job.options.run, job.options.evaluation))
        except ModelError as error:
            raise NestlingError(f"The version's model cannot be used. {error}") from error


@dataclass(frozen=True)
class _Scored:
    task: TaskName
    rows: list[DatasetRow]
    classes: list[str]
    given: Answered

    def predictions(self) -> list[BasePrediction]:
        return TASKS[self.task].predictions(self.rows, self.classes, self.given)

    def evaluation(self) -> BaseEvaluation:
        return TASKS[self.task].evaluation(
            self.predictions(),
            self.given,
            test_images=len(self.rows),
            families=len(family_sizes(row.family for row in self.rows)),
            dataset_size=len(self.rows),
            unknown_rate=float(self.given.answers.unknown.mean()),
            inputs={},
        )

    def part(self, chosen: NDArray[np.bool_]) -> Part | None:
        """None where those images are all of them, or have nothing to score."""
        rows, answers = [self.rows[at] for at in np.flatnonzero(chosen)], self.given.answers
        if chosen.all() or not any(row.numbers for row in rows):
            return None
        answers = replace(
            answers, probabilities=answers.probabilities[chosen], unknown=answers.unknown[chosen]
        )
        part = replace(self, rows=rows, given=Answered(self.given.classes, answers))
        return Part(images=len(rows), headline=part.evaluation().headline)


def _evaluate(job: Job, pool: ThreadPoolExecutor, keys: SetKeys) -> None:
    order, asker = job.bucket.read(keys.order, SetOrder), Predictor(job)
    asked = _ask(asker, pool, list(job.bucket.read_lines(keys.rows, Row)), order.report)
    order.report.check(order.max_bad_share)
    logits = np.array([each.outputs.logits for each in asked])
    embeddings = embeddings_of(asked)
    answers = asker.calibrated.answer(logits, embeddings)
    given = Answered([renamed(name, order.renames) for name in asker.calibrated.card.classes], answers)
    classes = sorted({name for each in asked for name in each.row.labels})
    scored = _Scored(job.plan.task, _rows(asked, classes, _families(asked, embeddings)), classes, given)
    evaluation = scored.evaluation()
    if (decision := thresholds.decision_of(given)).is_set:
        plain = thresholds.without_policy(given, asker.calibrated.card)
        evaluation.policy = thresholds.PolicyScorer(decision, scored.rows, classes).report(given, plain)
    seen = trained_on(job, asker, pool, asked, order.renames)
    flattered = [marks for marks in (seen.itself, seen.relative) if marks is not None]
    lacked = set(classes) - set(given.classes)
    wrong = [(p, each.row) for p, each in zip(scored.predictions(), asked, strict=True) if outcome(p).wrong]
    result = SetResult(
        id=keys.id,
        source=order.source,
        task=job.plan.task,
        headline=evaluation.headline,
        images=len(asked),
        families=evaluation.families,
        mistakes=len(wrong),
        trained_on=None if seen.itself is None else seen.itself.sum(),
        relatives=None if seen.relative is None else seen.relative.sum(),
        unseen=scored.part(~np.any(flattered, axis=0)) if flattered else None,
        lacked_classes=sorted(lacked),
        known=scored.part(np.array([lacked.isdisjoint(each.row.labels) for each in asked])),
        notes=[*seen.notes, *order.warnings, *_left_out(order.report)],
    )
    job.bucket.write(keys.scores, evaluation)
    job.bucket.write(keys.details, SetDetails(report=order.report, mistakes=_mistakes(asker, pool, wrong)))
    job.bucket.write(keys.result, result)
    say(f"{evaluation.measure.capitalize()} is {evaluation.headline}")


def _ask(
    asker: Predictor, pool: ThreadPoolExecutor, rows: list[Row], report: DataReport
) -> list[PredictedImage]:
    asked, said = [], 0.0
    for done, result in enumerate(pool.map(asker.ask, rows), start=1):
        if isinstance(result, Problem):
            report.add([result])
        else:
            asked.append(result)
        if time.monotonic() - said > 1:
            say(f"Scoring image {done:,} of {len(rows):,}")
            said = time.monotonic()
    return asked


def _left_out(report: DataReport) -> list[str]:
    rows = sum(report.counts.values())
    return [f"Rows that were left out: {rows:,}. The first is {report.problems[0]}"] if rows else []


def _families(asked: Sequence[PredictedImage], embeddings: Floats | None) -> list[int]:
    """With no embedding to go by, only copies and the source's groups are known to be related."""
    if embeddings is not None:
        rows = [each.row for each in asked]
        return list(map(int, families_of(embeddings, [r.labels for r in rows], [r.group for r in rows])))
    numbers: dict[str, int] = {}
    return [numbers.setdefault(each.row.group or each.sha256, len(numbers)) for each in asked]


def _rows(asked: Sequence[PredictedImage], classes: list[str], families: list[int]) -> list[DatasetRow]:
    number = {name: index for index, name in enumerate(classes)}
    return [
        DatasetRow(
            sha256=sha256,
            uri=row.uri,
            label=number[row.label] if row.tags is None else None,
            tags=None if row.tags is None else [number[tag] for tag in row.tags],
            pixels=_NOWHERE,
            thumbnail=_NOWHERE,
            family=family,
        )
        for (row, sha256, _), family in zip(asked, families, strict=True)
    ]


def _mistakes(
    asker: Predictor, pool: ThreadPoolExecutor, wrong: list[tuple[BasePrediction, Row]]
) -> list[Mistake]:
    listed = sorted(wrong, key=lambda pair: -outcome(pair[0]).sureness)[:MISTAKES_LISTED]
    hidden = {"pixels", "thumbnail", "family", "live_predicted"}
    mistakes = [Mistake(line=row.line, prediction=p.model_dump(exclude=hidden)) for p, row in listed]
    pictures = pool.map(asker.thumbnail, [row for _, row in listed[:MISTAKES_PICTURED]])
    for mistake, picture in zip(mistakes, pictures, strict=False):
        mistake.thumbnail = picture
    return mistakes
