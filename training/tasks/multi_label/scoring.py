"""From a model's answers for tagged images to its scores, and to its comparison with another version."""

import math
from collections.abc import Collection, Sequence
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nestling.core.dataset.splits import DatasetRow
from nestling.core.gate.statistics import effective_count
from nestling.core.tasks.multi_label import metrics
from nestling.core.tasks.multi_label.metrics import PairedTest, TagComparison, TagPrediction, TagScores
from nestling.serving.images import Floats
from training.tasks.multi_label.ranking import Marks, average_precision
from training.tasks.task import Answered

# With this many, a p-value near 0.05 is off by about 0.005.
_DRAWS, _DRAWS_AT_ONCE = 2000, 100


def predictions(rows: Sequence[DatasetRow], classes: list[str], given: Answered) -> list[TagPrediction]:
    columns = {tag: column for column, tag in enumerate(given.classes)}
    made = []
    for index, row in enumerate(rows):
        labels, predicted = [classes[tag] for tag in row.tags or []], _tags(given, index)
        probabilities = given.answers.probabilities[index]
        made.append(
            TagPrediction(
                uri=row.uri,
                labels=labels,
                predicted=predicted,
                probabilities={t: probabilities[columns[t]] for t in predicted + labels if t in columns},
                unknown=bool(given.answers.unknown[index]),
                pixels=row.pixels,
                thumbnail=row.thumbnail,
                family=row.family,
            )
        )
    return made


def score(made: Sequence[TagPrediction], given: Answered, only: Collection[str] | None = None) -> TagScores:
    """With `only`, as if there were no other tags."""
    labelled = {tag for each in made for tag in each.labels}
    kept = set(labelled.union(given.classes) if only is None else only)
    tags = sorted(labelled & kept)
    truth, (probabilities, _) = _truth(made, tags), _columns(given, tags)
    images = [
        (kept.intersection(p.labels), kept.intersection(_tags(given, row)), p.family)
        for row, p in enumerate(made)
    ]
    precisions = {tag: average_precision(probabilities[:, at], truth[:, at]) for at, tag in enumerate(tags)}
    thresholds = dict(zip(given.classes, given.answers.thresholds or (), strict=True))
    return metrics.score(images, precisions, {tag: thresholds.get(tag, 1) for tag in tags})


def compare(
    made: Sequence[TagPrediction], given: Answered, other: Answered, version: int, size: int
) -> TagComparison:
    for row, prediction in enumerate(made):
        prediction.live_predicted = _tags(other, row)
    ours, theirs = set(given.classes), set(other.classes)
    shared = sorted(ours & theirs)
    truth, (_, new), (_, old) = _truth(made, shared), _columns(given, shared), _columns(other, shared)
    new_right, old_right = (new == truth).all(axis=1), (old == truth).all(axis=1)
    seen = truth.any(axis=0)
    return TagComparison(
        version=version,
        dataset_size=size,
        added_classes=sorted(ours - theirs),
        lost_classes=sorted(theirs - ours),
        images=len(made) if seen.any() else 0,
        fixed=int((new_right & ~old_right).sum()),
        broken=int((old_right & ~new_right).sum()),
        candidate=score(made, given, shared) if seen.any() else None,
        live=score(made, other, shared) if seen.any() else None,
        test=_paired_test(made, truth[:, seen], new[:, seen], old[:, seen]) if seen.any() else None,
    )


def _paired_test(made: Sequence[TagPrediction], truth: Marks, new: Marks, old: Marks) -> PairedTest:
    """Were the models equally good, any family's two sets of answers could as well have been swapped."""
    changed = np.flatnonzero((new != old).any(axis=1))
    names = [-1 - row if (family := made[row].family) is None else family for row in changed.tolist()]
    unique, families = np.unique(np.array(names, int), return_inverse=True)
    members = sparse.csr_array(
        (np.ones(len(changed)), (families, np.arange(len(changed)))), (len(unique), len(changed))
    )
    gained = new[changed].astype(np.int8) - old[changed]
    more_found, more_answered = (
        members @ sparse.csr_array(each) for each in (gained * truth[changed], gained)
    )
    support = truth.sum(axis=0)
    totals = [((answers & truth).sum(axis=0), answers.sum(axis=0)) for answers in (new, old)]

    def gains(swapped: NDArray[np.int64]) -> NDArray[np.float64]:
        """The candidate's macro F1 less the other's, for each row of families to swap."""
        moved_found, moved_answered = swapped @ more_found, swapped @ more_answered
        ours, theirs = (
            (2 * (found + sign * moved_found) / (support + answered + sign * moved_answered)).mean(axis=1)
            for sign, (found, answered) in zip((-1, 1), totals, strict=True)
        )
        return np.asarray(ours - theirs).round(12)

    chance = np.random.default_rng(0)
    draws = (chance.integers(0, 2, (_DRAWS_AT_ONCE, len(unique))) for _ in range(_DRAWS // _DRAWS_AT_ONCE))
    drawn, (gain,) = np.concatenate([gains(each) for each in draws]), gains(np.zeros((1, len(unique)), int))
    # One more change each way is allowed for, so that a small test on which the two agree proves little.
    tagged = effective_count(made[row].family for row in np.flatnonzero(truth.any(axis=1)).tolist())
    error = math.sqrt(drawn.var() + 2 / (tagged + 2) ** 2)
    return PairedTest(
        p_worse=(1 + (drawn <= gain).sum()) / (1 + _DRAWS),
        p_better=(1 + (drawn >= gain).sum()) / (1 + _DRAWS),
        largest_plausible_loss=min(max(NormalDist().inv_cdf(0.95) * error - gain, 0), 1),
    )


def _tags(given: Answered, row: int) -> list[str]:
    return given.answers.chosen_classes(row)


def _truth(made: Sequence[TagPrediction], tags: list[str]) -> Marks:
    columns = {tag: column for column, tag in enumerate(tags)}
    truth = np.zeros((len(made), len(tags)), bool)
    for row, prediction in enumerate(made):
        truth[row, [columns[tag] for tag in prediction.labels if tag in columns]] = True
    return truth


def _columns(given: Answered, tags: list[str]) -> tuple[Floats, Marks]:
    """The probabilities and answers for these tags. One that the model lacks is never given.

    Where tags were merged, several of an older model's columns have one name, and any of them gives it.
    """
    answers, columns = given.answers, {tag: column for column, tag in enumerate(tags)}
    probabilities = np.zeros((len(answers.unknown), len(tags)), np.float32)
    chosen = np.zeros(probabilities.shape, bool)
    for own, tag in enumerate(given.classes):
        if (column := columns.get(tag)) is not None:
            probabilities[:, column] = np.maximum(probabilities[:, column], answers.probabilities[:, own])
            chosen[:, column] |= answers.chosen[:, own]
    return probabilities, chosen
