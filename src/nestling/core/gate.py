"""Whether a candidate may become a version, and why."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nestling.core import statistics
from nestling.core.evaluation import Comparison, Evaluation, Scores
from nestling.core.settings.schema import Gate

SIGNIFICANCE = 0.05
_ONLY_NEW_LABELS = 'If the manifest holds only the new labels, set dataset.mode = "cumulative"'


class Check(NamedTuple):
    passed: bool
    words: str


@dataclass(frozen=True)
class Verdict:
    checks: tuple[Check, ...]

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    @property
    def reasons(self) -> list[str]:
        """The objections or, where there are none, the grounds for passing."""
        return [check.words for check in self.checks if check.passed == self.passed]


def judge(evaluation: Evaluation, policy: Gate) -> Verdict:
    checks = [*_floors(evaluation, policy), *_every_class(evaluation.scores, policy)]
    if live := evaluation.comparison:
        checks += [*_same_task(evaluation.dataset_size, live, policy), _no_worse(live)]
    return Verdict(tuple(checks))


def _floors(evaluation: Evaluation, policy: Gate) -> Iterator[Check]:
    scores = evaluation.scores
    for name, estimate in (("Accuracy", scores.accuracy), ("Balanced accuracy", scores.balanced_accuracy)):
        # A mean of recalls that is exactly the floor can land a rounding error below it.
        passed = round(estimate.value, 9) >= policy.min_accuracy
        yield Check(
            passed,
            f"{name} on {evaluation.test_images} test images is {estimate}, which "
            f"{'meets' if passed else 'is below'} gate.min_accuracy of {policy.min_accuracy:.1%}.",
        )


def _every_class(scores: Scores, policy: Gate) -> Iterator[Check]:
    answers = {name for row in scores.confusion_matrix.values() for name, count in row.items() if count}
    if len(answers) == 1:
        yield Check(False, f"The model answers {answers.pop()!r} for every test image.")
    weak = [
        f"{name!r} ({result.recall.value:.1%} of {result.support})"
        for name, result in scores.per_class.items()
        if result.recall.value < policy.min_recall
    ]
    if weak:
        yield Check(False, f"Recall is below gate.min_recall of {policy.min_recall:.1%} for {_some(weak)}.")
    elif policy.min_recall:
        yield Check(True, f"Every class's recall meets gate.min_recall of {policy.min_recall:.1%}.")


def _same_task(size: int, live: Comparison, policy: Gate) -> Iterator[Check]:
    if live.lost_classes:
        lost = f"It lacks classes that live version {live.version} has: {_names(live.lost_classes)}."
        advice = f" {_ONLY_NEW_LABELS}; to drop them, set gate.allow_lost_classes = true."
        yield Check(policy.allow_lost_classes, lost if policy.allow_lost_classes else lost + advice)
    shrink = (live.dataset_size - size) / live.dataset_size
    if shrink > policy.max_shrink:
        yield Check(
            False,
            f"The dataset shrank by {shrink:.1%}, from {live.dataset_size} images for live version "
            f"{live.version} to {size}, and gate.max_shrink allows {policy.max_shrink:.1%}. "
            f"{_ONLY_NEW_LABELS}; otherwise raise gate.max_shrink.",
        )
    if live.added_classes:
        yield Check(
            True,
            f"It adds {_names(live.added_classes)}. Live version {live.version} cannot name those, so their "
            "images count towards accuracy but not in the comparison.",
        )


def _no_worse(live: Comparison) -> Check:
    if not (live.candidate and live.live):
        return Check(True, f"It shares no class with live version {live.version}, so they were not compared.")
    figures = (
        f"live version {live.version}: {live.candidate.accuracy.value:.1%} against "
        f"{live.live.accuracy.value:.1%} on the same {live.images} test images, with {live.fixed} answers "
        f"fixed and {live.broken} broken (one-sided exact McNemar test, p ="
    )
    if (p_worse := statistics.mcnemar_worse(live.broken, live.fixed)) <= SIGNIFICANCE:
        return Check(False, f"It is worse than {figures} {p_worse:.2g}).")
    if (p_better := statistics.mcnemar_worse(live.fixed, live.broken)) <= SIGNIFICANCE:
        return Check(True, f"It is better than {figures} {p_better:.2g}).")
    loss = statistics.largest_plausible_loss(live.broken, live.fixed, live.images)
    return Check(
        True,
        f"It is not shown to be worse than {figures} {p_worse:.2g}). "
        f"The test could have missed a loss of up to {loss * 100:.1f} points.",
    )


def _names(classes: Sequence[str]) -> str:
    return _some([repr(name) for name in classes])


def _some(items: Sequence[str], most: int = 10) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most} more" if len(items) > most else "")
