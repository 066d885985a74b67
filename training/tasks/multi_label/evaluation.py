"""Scores answers for tagged images, and compares them with a baseline's by a paired permutation test."""

import math
from collections.abc import Collection, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.metrics import average_precision_score

from nestling.core.dataset.splits import DatasetRow
from nestling.core.gate.evidence import ClassChange
from nestling.core.gate.statistics import effective_sample_size, mcnemar_exact, net_changes
from nestling.core.tasks.multi_label import metrics
from nestling.core.tasks.multi_label.metrics import (
    PairedTest,
    TagComparison,
    TagEvaluation,
    TagPrediction,
    TagScores,
)
from nestling.serving.answers import Answers
from nestling.serving.images import Floats
from nestling.serving.policies import Mask
from training.evaluation.scoring import Evaluator

# With this many, a p-value near 0.05 is off by about 0.005.
_DRAWS, _DRAWS_AT_ONCE = 2000, 100


class TagEvaluator(Evaluator[TagPrediction]):
    def predictions(
        self, rows: Sequence[DatasetRow], classes: list[str], answers: Answers
    ) -> list[TagPrediction]:
        columns = {tag: column for column, tag in enumerate(answers.classes)}
        predictions = []
        for index, row in enumerate(rows):
            labels, predicted = [classes[tag] for tag in row.tags or []], answers.chosen_classes(index)
            probabilities = answers.probabilities[index]
            predictions.append(
                TagPrediction(
                    uri=row.uri,
                    labels=labels,
                    predicted=predicted,
                    probabilities={t: probabilities[columns[t]] for t in predicted + labels if t in columns},
                    unknown=bool(answers.unknown[index]),
                    pixels=row.pixels,
                    thumbnail=row.thumbnail,
                    family=row.family,
                )
            )
        return predictions

    def evaluation(
        self, predictions: Sequence[TagPrediction], answers: Answers, **common: Any
    ) -> TagEvaluation:
        return TagEvaluation(multilabel_classification_metrics=_score(predictions, answers), **common)

    def compare(
        self,
        predictions: Sequence[TagPrediction],
        answers: Answers,
        baseline: Answers,
        version: int,
        size: int,
    ) -> TagComparison:
        for row, prediction in enumerate(predictions):
            prediction.live_predicted = baseline.chosen_classes(row)
        ours, theirs = set(answers.classes), set(baseline.classes)
        shared = sorted(ours & theirs)
        truth = _truth(predictions, shared)
        (_, new), (_, old) = _columns(answers, shared), _columns(baseline, shared)
        new_right, old_right = (new == truth).all(axis=1), (old == truth).all(axis=1)
        seen = truth.any(axis=0)
        comparable, tested = seen.any(), (truth[:, seen], new[:, seen], old[:, seen])
        return TagComparison(
            version=version,
            dataset_size=size,
            added_classes=sorted(ours - theirs),
            lost_classes=sorted(theirs - ours),
            images=len(predictions) if comparable else 0,
            fixed=int((new_right & ~old_right).sum()),
            broken=int((old_right & ~new_right).sum()),
            candidate=_score(predictions, answers, shared) if comparable else None,
            live=_score(predictions, baseline, shared) if comparable else None,
            class_changes={
                tag: _f1_change(predictions, truth[:, at], new[:, at], old[:, at])
                for at, tag in enumerate(shared)
                if truth[:, at].any()
            },
            test=_permutation_test(predictions, *tested) if comparable else None,
        )


def _score(
    predictions: Sequence[TagPrediction], answers: Answers, only: Collection[str] | None = None
) -> TagScores:
    """With `only`, as if there were no other tags."""
    labelled = {tag for each in predictions for tag in each.labels}
    kept = set(labelled.union(answers.classes) if only is None else only)
    tags = sorted(labelled & kept)
    truth, (probabilities, _) = _truth(predictions, tags), _columns(answers, tags)
    images = [
        (kept.intersection(p.labels), kept.intersection(answers.chosen_classes(row)), p.family)
        for row, p in enumerate(predictions)
    ]
    precisions = {
        tag: average_precision_score(truth[:, at], probabilities[:, at]) for at, tag in enumerate(tags)
    }
    thresholds = dict(zip(answers.classes, answers.thresholds or (), strict=True))
    return metrics.score(images, precisions, {tag: thresholds.get(tag, 1) for tag in tags})


def _f1_change(predictions: Sequence[TagPrediction], truth: Mask, new: Mask, old: Mask) -> ClassChange:
    """For one tag. Its misses and its false alarms are tested apart, so that neither hides the other."""
    gains, sides = (new == truth).astype(int) - (old == truth), []
    for side in (truth, ~truth):
        rows = np.flatnonzero(side & (new != old)).tolist()
        sides.append(net_changes(gains[rows].tolist(), (predictions[row].family for row in rows)))
    ours, theirs = (2 * (each & truth).sum() / (each.sum() + truth.sum()) for each in (new, old))
    return ClassChange(
        images=truth.sum(),
        candidate=ours,
        other=theirs,
        changed=max(map(sum, sides)),
        p_worse=min(2 * min(mcnemar_exact(*changes) for changes in sides), 1),
    )


def _permutation_test(predictions: Sequence[TagPrediction], truth: Mask, new: Mask, old: Mask) -> PairedTest:
    """A paired permutation test of macro F1, which swaps whole families' answers between the two models.

    `truth`, `new` and `old` have shape (images, tags).
    """
    changed = np.flatnonzero((new != old).any(axis=1))
    names = [-1 - row if (family := predictions[row].family) is None else family for row in changed.tolist()]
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

    generator = np.random.default_rng(0)
    draws = (generator.integers(0, 2, (_DRAWS_AT_ONCE, len(unique))) for _ in range(_DRAWS // _DRAWS_AT_ONCE))
    drawn, (gain,) = np.concatenate([gains(each) for each in draws]), gains(np.zeros((1, len(unique)), int))
    # One more change each way is allowed for, so that a small test on which the two agree proves little.
    tagged = effective_sample_size(
        predictions[row].family for row in np.flatnonzero(truth.any(axis=1)).tolist()
    )
    error = math.sqrt(drawn.var() + 2 / (tagged + 2) ** 2)
    return PairedTest(
        p_worse=(1 + (drawn <= gain).sum()) / (1 + _DRAWS),
        p_better=(1 + (drawn >= gain).sum()) / (1 + _DRAWS),
        largest_plausible_loss=min(max(NormalDist().inv_cdf(0.95) * error - gain, 0), 1),
    )


def _truth(predictions: Sequence[TagPrediction], tags: list[str]) -> Mask:
    columns = {tag: column for column, tag in enumerate(tags)}
    truth = np.zeros((len(predictions), len(tags)), bool)
    for row, prediction in enumerate(predictions):
        truth[row, [columns[tag] for tag in prediction.labels if tag in columns]] = True
    return truth


def _columns(answers: Answers, tags: list[str]) -> tuple[Floats, Mask]:
    """The probabilities and answers for these tags. One that the model lacks is never given.

    Where tags were merged, several of an older model's columns have one name, and any of them gives it.
    """
    columns = {tag: column for column, tag in enumerate(tags)}
    probabilities = np.zeros((len(answers.unknown), len(tags)), np.float32)
    chosen = np.zeros(probabilities.shape, bool)
    for own, tag in enumerate(answers.classes):
        if (column := columns.get(tag)) is not None:
            probabilities[:, column] = np.maximum(probabilities[:, column], answers.probabilities[:, own])
            chosen[:, column] |= answers.chosen[:, own]
    return probabilities, chosen


EVALUATOR = TagEvaluator()
