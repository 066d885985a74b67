"""Scores one version on a labelled set. It writes only under the evaluation's own prefix."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from nestling.analysis.splits.families import families_of
from nestling.core.dataset.renames import renamed
from nestling.core.dataset.rows import DataReport, Problem, Row
from nestling.core.dataset.splits import DatasetRow, Span
from nestling.core.models.evaluations import (
    SetDetails,
    SetJobSpec,
    SetKeys,
    SetMistake,
    SetResult,
    SetSubset,
)
from nestling.core.tasks.documents import BasePrediction
from nestling.serving.answers import Answers
from nestling.serving.images import Floats
from nestling.serving.policies import Mask
from training.context import JobContext, say
from training.evaluation.leakage import find_leakage
from training.evaluation.predictor import PredictedImage, Predictor, embeddings_of
from training.evaluation.scoring import AnsweredImages
from training.evaluation.thresholds import decision_settings, score_policy

MISTAKES_LISTED = 1000
MISTAKES_PICTURED = 48
# These images never enter the cache.
_NOWHERE = Span(shard="", offset=0, length=0)


def evaluate_set(job: JobContext, pool: ThreadPoolExecutor, keys: SetKeys) -> None:
    spec, predictor = job.bucket.read(keys.spec, SetJobSpec), Predictor(job)
    predicted = _predict(predictor, pool, list(job.bucket.read_lines(keys.rows, Row)), spec.report)
    spec.report.check(spec.max_bad_share)
    outputs = [each.outputs for each in predicted]
    own_classes = [renamed(name, spec.renames) for name in predictor.card.classes]
    answers = replace(predictor.answer(outputs), classes=own_classes)
    classes = sorted({name for each in predicted for name in each.row.labels})
    rows = _rows(predicted, classes, _families(predicted, embeddings_of(outputs)))
    images = AnsweredImages(job.plan.task, rows, classes, answers)
    evaluation = images.evaluation()
    if (decision := decision_settings(answers)).is_set:
        evaluation.policy = score_policy(decision, images, baselines={})
    seen = find_leakage(job, predictor, pool, predicted, spec.renames)
    leaked = [marks for marks in (seen.itself, seen.relative) if marks is not None]
    lacked = {name for name in classes if answers.expected(name) not in own_classes}
    wrong = [
        (p, each.row) for p, each in zip(images.predictions(), predicted, strict=True) if p.outcome().wrong
    ]
    result = SetResult(
        id=keys.id,
        source=spec.source,
        task=job.plan.task,
        headline=evaluation.headline,
        images=len(predicted),
        families=evaluation.families,
        mistakes=len(wrong),
        trained_on=None if seen.itself is None else seen.itself.sum(),
        relatives=None if seen.relative is None else seen.relative.sum(),
        unseen=_subset_score(images, ~np.any(leaked, axis=0)) if leaked else None,
        lacked_classes=sorted(lacked),
        known=_subset_score(images, np.array([lacked.isdisjoint(each.row.labels) for each in predicted])),
        notes=[*seen.notes, *spec.warnings, *_left_out(spec.report), *_without_good_parts(answers, classes)],
    )
    job.bucket.write(keys.scores, evaluation)
    job.bucket.write(keys.details, SetDetails(report=spec.report, mistakes=_mistakes(predictor, pool, wrong)))
    job.bucket.write(keys.result, result)
    say(f"{evaluation.measure.capitalize()} is {evaluation.headline}")


def _subset_score(images: AnsweredImages, chosen: Mask) -> SetSubset | None:
    """None where those images are all of them, or have nothing to score."""
    subset = images.take(chosen)
    if chosen.all() or not any(row.numbers for row in subset.rows):
        return None
    return SetSubset(images=len(subset.rows), headline=subset.evaluation().headline)


def _predict(
    predictor: Predictor, pool: ThreadPoolExecutor, rows: list[Row], report: DataReport
) -> list[PredictedImage]:
    predicted, said = [], 0.0
    for done, result in enumerate(pool.map(predictor.predict, rows), start=1):
        if isinstance(result, Problem):
            report.add([result])
        else:
            predicted.append(result)
        if time.monotonic() - said > 1:
            say(f"Scoring image {done:,} of {len(rows):,}")
            said = time.monotonic()
    return predicted


def _left_out(report: DataReport) -> list[str]:
    rows = sum(report.counts.values())
    return [f"Rows that were left out: {rows:,}. The first is {report.problems[0]}"] if rows else []


def _without_good_parts(answers: Answers, classes: list[str]) -> list[str]:
    if answers.names_defects or answers.normal in classes:
        return []
    return [f"No image is {answers.normal!r}, so all count as defects. If some are good, set labels.rename."]


def _families(predicted: Sequence[PredictedImage], embeddings: Floats | None) -> list[int]:
    """With no embedding to go by, only copies and the source's groups are known to be related."""
    if embeddings is not None:
        rows = [each.row for each in predicted]
        return list(map(int, families_of(embeddings, [r.labels for r in rows], [r.group for r in rows])))
    numbers: dict[str, int] = {}
    return [numbers.setdefault(each.row.group or each.sha256, len(numbers)) for each in predicted]


def _rows(predicted: Sequence[PredictedImage], classes: list[str], families: list[int]) -> list[DatasetRow]:
    indices = {name: index for index, name in enumerate(classes)}
    return [
        DatasetRow(
            sha256=sha256,
            uri=row.uri,
            **row.encoded(indices),
            pixels=_NOWHERE,
            thumbnail=_NOWHERE,
            family=family,
        )
        for (row, sha256, _), family in zip(predicted, families, strict=True)
    ]


def _mistakes(
    predictor: Predictor, pool: ThreadPoolExecutor, wrong: list[tuple[BasePrediction, Row]]
) -> list[SetMistake]:
    listed = sorted(wrong, key=lambda pair: -pair[0].outcome().confidence)[:MISTAKES_LISTED]
    hidden = {"pixels", "thumbnail", "family", "live_predicted"}
    mistakes = [SetMistake(line=row.line, prediction=p.model_dump(exclude=hidden)) for p, row in listed]
    pictures = pool.map(predictor.thumbnail, [row for _, row in listed[:MISTAKES_PICTURED]])
    for mistake, picture in zip(mistakes, pictures, strict=False):
        mistake.thumbnail = picture
    return mistakes
