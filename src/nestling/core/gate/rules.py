"""The gate's checks that hold for every task, with those on a decision policy. Each can decline."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from nestling.core.gate.statistics import SIGNIFICANCE, Estimate
from nestling.core.models.policy import CostComparison, PolicyReport, PolicyScores, PrecisionGuarantee
from nestling.core.settings.schema import GateSettings
from nestling.core.tasks.documents import BaseComparison
from nestling.core.wording import constant_answer, counted, format_cost, format_percent, join_few, quote_names

_ONLY_NEW_LABELS = 'If the manifest holds only the new labels, set dataset.mode = "cumulative"'


class GateCheck(NamedTuple):
    passed: bool
    words: str


def meets(value: float, floor: float) -> bool:
    # A mean that is exactly the floor can land a rounding error below it.
    return round(value, 9) >= floor


def check_floor(name: str, estimate: Estimate, images: int, settings: GateSettings) -> GateCheck:
    passed = meets(estimate.value, settings.min_accuracy)
    return GateCheck(
        passed,
        f"{name} on {counted(images, 'test image')} is {estimate}, which "
        f"{'meets' if passed else 'is below'} gate.min_accuracy of {settings.min_accuracy:.1%}.",
    )


def check_recall(recalls: Mapping[str, tuple[float, int]], settings: GateSettings) -> Iterator[GateCheck]:
    """From each class's recall and its number of test images."""
    weak = [
        f"{name!r} ({recall:.1%} of {support})"
        for name, (recall, support) in recalls.items()
        if recall < settings.min_recall
    ]
    if weak:
        yield GateCheck(
            False, f"Recall is below gate.min_recall of {settings.min_recall:.1%} for {join_few(weak)}."
        )
    elif settings.min_recall:
        yield GateCheck(True, f"Every class's recall meets gate.min_recall of {settings.min_recall:.1%}.")


def check_significance(comparison: str, p_worse: float, p_better: float, hidden_loss: str) -> GateCheck:
    """Declines only a loss that is significant. `comparison` ends in an open bracket that names the test."""
    if p_worse <= SIGNIFICANCE:
        return GateCheck(False, f"It is worse than {comparison}, p = {p_worse:.2g}).")
    if p_better <= SIGNIFICANCE:
        return GateCheck(True, f"It is better than {comparison}, p = {p_better:.2g}).")
    return GateCheck(
        True,
        f"It is not shown to be worse than {comparison}, p = {p_worse:.2g}). "
        f"The test could have missed a loss of up to {hidden_loss}.",
    )


def check_dataset(size: int, live: BaseComparison, settings: GateSettings) -> Iterator[GateCheck]:
    """Whether the dataset has lost classes, or many images, since the live version."""
    if live.lost_classes:
        lost = f"It lacks classes that live version {live.version} has: {quote_names(live.lost_classes)}."
        advice = f" {_ONLY_NEW_LABELS}; to drop them, set gate.allow_lost_classes = true."
        advice += " If they have new names, set labels.rename."
        yield GateCheck(settings.allow_lost_classes, lost if settings.allow_lost_classes else lost + advice)
    shrink = (live.dataset_size - size) / live.dataset_size
    if shrink > settings.max_shrink:
        yield GateCheck(
            False,
            f"The dataset shrank by {shrink:.1%}, from {live.dataset_size} images for live version "
            f"{live.version} to {size}, and gate.max_shrink allows {settings.max_shrink:.1%}. "
            f"{_ONLY_NEW_LABELS}; otherwise raise gate.max_shrink.",
        )
    if live.added_classes:
        yield GateCheck(
            True,
            f"It adds {quote_names(live.added_classes)}. Live version {live.version} cannot name those, so "
            f"{live.left_out} but not in the comparison.",
        )


def check_costs(report: PolicyReport) -> Iterator[GateCheck]:
    """The expected cost against two baselines: the best constant answer, and the live version."""
    test, held = report.test, report.held_out
    passed = beats_constant(test)
    yield GateCheck(
        passed,
        f"Its answers cost {format_cost(test.cost)} an image on {counted(test.images, 'test image')}, which "
        f"is {'no more' if passed else 'more'} than the {format_cost(test.constant_cost)} of "
        f"{constant_answer(test.constant)}. If it ignored the costs, they would cost "
        f"{format_cost(report.plain_cost)}.",
    )
    # A small test can be lucky with a rare, costly mistake, and held-out images are several times as many.
    if held and not beats_constant(held):
        yield GateCheck(
            False,
            f"On {counted(held.images, 'held-out image')} its answers cost {format_cost(held.cost)} an "
            f"image, which is more than the {format_cost(held.constant_cost)} of "
            f"{constant_answer(held.constant)}.",
        )
    if report.live:
        yield check_cost_against_live(report.live)


def check_precision(report: PolicyReport) -> Iterator[GateCheck]:
    test, wanted = report.test, format_percent(report.decision.min_precision)
    sent = f"It marks {test.review:.1%} of {counted(test.images, 'test image')} for review"
    if not test.precision:
        yield GateCheck(True, f"{sent}, which leaves no answer to measure the precision of.")
        return
    words = f"{sent}, and its precision on the rest is {test.precision}"
    if test.broken:
        yield GateCheck(
            False, f"{words}, which is under decision.min_precision of {wanted} by more than chance."
        )
    elif test.precision.value < report.decision.min_precision:
        yield GateCheck(
            True, f"{words}, which is under decision.min_precision of {wanted}, but within chance."
        )
    else:
        yield GateCheck(True, f"{words}, which meets decision.min_precision of {wanted}.")


def beats_constant(scores: PolicyScores) -> bool:
    return round(scores.cost - scores.constant_cost, 9) <= 0


def check_cost_against_live(live: CostComparison) -> GateCheck:
    figures = (
        f"live version {live.version}: {format_cost(live.candidate)} an image against "
        f"{format_cost(live.other)} on the same {counted(live.images, 'test image')} "
        "(one-sided paired randomisation test over objects, p ="
    )
    if live.p_worse <= SIGNIFICANCE:
        return GateCheck(False, f"It costs more than {figures} {live.p_worse:.2g}).")
    if live.p_better <= SIGNIFICANCE:
        return GateCheck(True, f"It costs less than {figures} {live.p_better:.2g}).")
    return GateCheck(True, f"It is not shown to cost more than {figures} {live.p_worse:.2g}).")


def guarantee_refusal(guarantees: Sequence[PrecisionGuarantee], precision: float) -> str | None:
    """Why the precision could not be promised, and how much data would do."""
    refused = [guarantee for guarantee in guarantees if guarantee.sure is None]
    if not refused:
        return None
    tags = [guarantee.tag for guarantee in refused if guarantee.tag is not None]
    if tags:
        said = f"for {quote_names(tags)}, so every image that is given such a tag is marked for review"
    else:
        said = f"from {counted(refused[0].objects, 'held-out object')}, so every answer is marked for review"
    said = f"A precision of {format_percent(precision)} cannot be promised {said}."
    if not all(guarantee.more for guarantee in refused):
        return (
            f"{said} Even the surest answers are too few, or too often wrong, for a hundred times as much "
            "data to do. Check the labels, or lower decision.min_precision."
        )
    more = max(guarantee.more or 0 for guarantee in refused)
    return (
        f"{said} There is too little data: if the figures hold, about {more:,} more labelled objects in the "
        "dataset would do. Otherwise, lower decision.min_precision."
    )


def describe_policy(report: PolicyReport) -> Iterator[str]:
    """For a labelled set, which the gate does not judge."""
    test = report.test
    if report.decision.costs:
        yield (
            f"Its answers cost {format_cost(test.cost)} an image, and {constant_answer(test.constant)} "
            f"would cost {format_cost(test.constant_cost)}."
        )
    if report.decision.min_precision:
        rest = f", and its precision on the rest is {test.precision}" if test.precision else ""
        yield f"It marks {test.review:.1%} for review{rest}."
