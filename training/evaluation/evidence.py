"""Gathers what the gate needs beyond the test scores: out-of-fold answers, slices and the split's faults."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from statistics import median

import numpy as np
from botocore.exceptions import ClientError

from nestling.analysis.thresholds.fitting import PolicyFitter
from nestling.core.dataset.rows import DataReport, Row
from nestling.core.dataset.splits import MIN_IMAGES, DatasetRow
from nestling.core.gate.evidence import GateEvidence, PooledScores, Slice
from nestling.core.gate.statistics import SIGNIFICANCE, Estimate, Family, effective_sample_size, family_sizes
from nestling.core.storage.layout import RunKeys
from nestling.serving.images import ImageError, opened
from training.context import JobContext
from training.data.originals import fetch_original
from training.evaluation.scoring import AnsweredImages

# A column with more values than this, or with fewer images than this for each, names images, not slices.
MAX_VALUES, _MIN_IMAGES_PER_VALUE = 20, 3
# Every list of runs carries them.
MAX_SLICES = 100
_SIZES_SAMPLED = 3

Columns = Mapping[str, str]


def gather_evidence(
    job: JobContext,
    tested: AnsweredImages,
    held_out: PolicyFitter | None,
    input_size: int,
    test_run: str | None = None,
) -> GateEvidence:
    """`held_out` has the model's out-of-fold answers, if it has any. Answers are judged without a policy.

    `test_run` is the run whose images were tested, if they are not the job's own.
    """
    pooled = _pooled(job, tested.without_policy(), held_out)
    scores, uris = pooled.evaluation(), {row.uri for row in pooled.rows}
    sizes: Counter[str] = Counter()
    columns: dict[str, Columns] = {}
    listed = RunKeys(test_run).rows if test_run else job.keys.rows
    # A promoted model brings no manifest's rows.
    for row in job.bucket.read_lines(listed, Row) if test_run or not job.bucket.head(job.keys.origin) else ():
        sizes.update(() if test_run else row.labels)
        if row.uri in uris:
            columns[row.uri] = row.columns
    # A detector answers for the classes that its model lacks.
    lacked = set() if tested.answers.good else sizes.keys() - set(tested.classes)
    return GateEvidence(
        pooled=PooledScores(images=len(pooled.rows), judged=scores.judged, recalls=scores.recalls),
        # A smaller class is most often a slip of the pen, and Plan warns of it.
        left_out={name: sizes[name] for name in sorted(lacked) if sizes[name] >= MIN_IMAGES},
        leaking=_leaking_classes(job, tested),
        shrunk=_shrinkage(job, tested.rows, input_size),
        slices=score_slices(
            [columns.get(row.uri, {}) for row in pooled.rows],
            [not each.outcome().wrong for each in pooled.predictions()],
            [row.family for row in pooled.rows],
            job.plan.settings.gate.max_loss,
        ),
    )


def _pooled(job: JobContext, tested: AnsweredImages, held_out: PolicyFitter | None) -> AnsweredImages:
    if not held_out:
        return tested
    uris, ours = {image.uri for image in held_out.about.images}, tested.answers
    rows = [row for row in job.bucket.read_splits(job.keys.run, "train", "validation") if row.uri in uris]
    probabilities = np.concatenate([ours.balanced_probabilities, held_out.probabilities])
    answers = ours.from_probabilities(ours.classes, probabilities, ours.fitted_thresholds)
    return AnsweredImages(tested.task, tested.rows + rows, tested.classes, replace(answers, good=ours.good))


def _leaking_classes(job: JobContext, tested: AnsweredImages) -> list[str]:
    report = job.bucket.find(job.keys.data_report, DataReport) or DataReport()
    uris = {problem.uri for problem in report.problems if problem.kind == "flatters_test"}
    names = {tested.classes[number] for row in tested.rows if row.uri in uris for number in row.numbers}
    # A detector learns nothing of its defects, so their objects cannot leak.
    return sorted(names if tested.answers.names_defects else names & {tested.answers.normal or ""})


def _shrinkage(job: JobContext, rows: Sequence[DatasetRow], input_size: int) -> float | None:
    """From a few originals, since the cache keeps a large image only at the model's size."""
    sides = []
    for row in rows[:_SIZES_SAMPLED]:
        with suppress(ClientError, ImageError), opened(fetch_original(job.clients, row.uri)) as image:
            sides.append(max(image.size))
    return median(sides) / input_size if sides else None


def score_slices(
    columns: Sequence[Columns], right: Sequence[bool], families: Sequence[Family], max_loss: float
) -> list[Slice]:
    """The accuracy for each value of the columns that have few. The sequences have an item for each image.

    Each slice is set against its column's other values by Fisher's exact test, on effective sample sizes,
    with Bonferroni's correction for the number of slices.
    """
    members: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for image, cells in enumerate(columns):
        for column, value in cells.items():
            members[column][value].append(image)
    kept: dict[str, dict[str, list[int]]] = {}
    for column, values in sorted(members.items(), key=lambda item: (len(item[1]), item[0])):
        most = min(MAX_VALUES, sum(map(len, values.values())) // _MIN_IMAGES_PER_VALUE)
        if 2 <= len(values) <= min(most, MAX_SLICES - sum(map(len, kept.values()))):
            kept[column] = values

    def estimate(images: list[int]) -> Estimate:
        share = sum(right[image] for image in images) / len(images)
        return Estimate.of(share, effective_sample_size(families[image] for image in images))

    slices, level = [], SIGNIFICANCE / max(sum(map(len, kept.values())), 1)
    for column, values in sorted(kept.items()):
        for value, images in sorted(values.items()):
            own = estimate(images)
            others = estimate([image for other in values if other != value for image in values[other]])
            slices.append(
                Slice(
                    column=column,
                    value=value,
                    images=len(images),
                    families=len(family_sizes(families[image] for image in images)),
                    accuracy=own.value,
                    interval=(own.low, own.high),
                    others=others.value,
                    worse=others.value - own.value > max_loss and _fisher_exact(own, others) <= level,
                )
            )
    return slices


def _fisher_exact(lower: Estimate, higher: Estimate) -> float:
    """The one-sided p-value of so few right answers in `lower`, were the two proportions equal."""
    # It takes half a second to import, which a run with no slices need not wait for.
    from scipy.stats import hypergeom

    trials = [round(each.trials) for each in (lower, higher)]
    right = [round(each.value * count) for each, count in zip((lower, higher), trials, strict=True)]
    return float(hypergeom.cdf(right[0], sum(trials), sum(right), trials[0]))
