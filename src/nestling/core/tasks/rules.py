"""The gate's rules that hold for every task, and the words that all rules share."""

from collections.abc import Iterator, Mapping, Sequence

from nestling.core.gate.statistics import Estimate
from nestling.core.settings.schema import Gate
from nestling.core.tasks.documents import BaseComparison
from nestling.core.tasks.task import GateCheck

SIGNIFICANCE = 0.05
_ONLY_NEW_LABELS = 'If the manifest holds only the new labels, set dataset.mode = "cumulative"'


def floor(name: str, estimate: Estimate, images: int, policy: Gate) -> GateCheck:
    # A mean that is exactly the floor can land a rounding error below it.
    passed = round(estimate.value, 9) >= policy.min_accuracy
    return GateCheck(
        passed,
        f"{name} on {images} test images is {estimate}, which "
        f"{'meets' if passed else 'is below'} gate.min_accuracy of {policy.min_accuracy:.1%}.",
    )


def recall_floor(recalls: Mapping[str, tuple[float, int]], policy: Gate) -> Iterator[GateCheck]:
    """From each class's recall and its number of test images."""
    weak = [
        f"{name!r} ({recall:.1%} of {support})"
        for name, (recall, support) in recalls.items()
        if recall < policy.min_recall
    ]
    if weak:
        yield GateCheck(
            False, f"Recall is below gate.min_recall of {policy.min_recall:.1%} for {some(weak)}."
        )
    elif policy.min_recall:
        yield GateCheck(True, f"Every class's recall meets gate.min_recall of {policy.min_recall:.1%}.")


def same_job(size: int, live: BaseComparison, policy: Gate) -> Iterator[GateCheck]:
    if live.lost_classes:
        lost = f"It lacks classes that live version {live.version} has: {names(live.lost_classes)}."
        advice = f" {_ONLY_NEW_LABELS}; to drop them, set gate.allow_lost_classes = true."
        advice += " If they have new names, set labels.rename."
        yield GateCheck(policy.allow_lost_classes, lost if policy.allow_lost_classes else lost + advice)
    shrink = (live.dataset_size - size) / live.dataset_size
    if shrink > policy.max_shrink:
        yield GateCheck(
            False,
            f"The dataset shrank by {shrink:.1%}, from {live.dataset_size} images for live version "
            f"{live.version} to {size}, and gate.max_shrink allows {policy.max_shrink:.1%}. "
            f"{_ONLY_NEW_LABELS}; otherwise raise gate.max_shrink.",
        )
    if live.added_classes:
        yield GateCheck(
            True,
            f"It adds {names(live.added_classes)}. Live version {live.version} cannot name those, so "
            f"{live.left_out} but not in the comparison.",
        )


def names(classes: Sequence[str]) -> str:
    return some([repr(name) for name in classes])


def some(items: Sequence[str], most: int = 10) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most} more" if len(items) > most else "")
