"""The gate's rules for a version that has a policy."""

from collections.abc import Iterator, Sequence

from nestling.core.models.policy import CostComparison, PolicyReport, Promise, Tally
from nestling.core.settings.schema import Gate
from nestling.core.tasks.rules import SIGNIFICANCE, names
from nestling.core.tasks.task import GateCheck


def amount(cost: float) -> str:
    return f"{cost:,.0f}" if cost >= 100 else f"{cost:.3g}"


def share(precision: float) -> str:
    return f"{precision * 100:g}%"


def constant(answer: Sequence[str]) -> str:
    return f"always answering {names(answer) or 'with no tag'}"


def in_words(report: PolicyReport) -> Iterator[str]:
    """For a labelled set, which the gate does not judge."""
    test = report.test
    if report.decision.costs:
        yield (
            f"Its answers cost {amount(test.cost)} an image, and {constant(test.constant)} would cost "
            f"{amount(test.constant_cost)}."
        )
    if report.decision.min_precision:
        rest = f", and its precision on the rest is {test.precision}" if test.precision else ""
        yield f"It marks {test.review:.1%} for review{rest}."


def by_cost(report: PolicyReport) -> Iterator[GateCheck]:
    test, held = report.test, report.held_out
    passed = _pays(test)
    yield GateCheck(
        passed,
        f"Its answers cost {amount(test.cost)} an image on {test.images:,} test images, which is "
        f"{'no more' if passed else 'more'} than the {amount(test.constant_cost)} of "
        f"{constant(test.constant)}. If it ignored the costs, they would cost {amount(report.plain_cost)}.",
    )
    # A small test can be lucky with a rare, dear mistake, and the held-out images are several times as many.
    if held and not _pays(held):
        yield GateCheck(
            False,
            f"On {held.images:,} held-out images its answers cost {amount(held.cost)} an image, which is "
            f"more than the {amount(held.constant_cost)} of {constant(held.constant)}.",
        )
    if report.live:
        yield _no_dearer(report.live)


def by_precision(report: PolicyReport) -> Iterator[GateCheck]:
    test, wanted = report.test, share(report.decision.min_precision)
    sent = f"It marks {test.review:.1%} of {test.images:,} test images for review"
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


def too_close(report: PolicyReport) -> str | None:
    test = report.test
    if not _pays(test) or (test.constant_cost - test.cost) * test.families >= report.dearest:
        return None
    return (
        f"The test is too small to be sure that the model beats {constant(test.constant)}: among its "
        f"{test.families:,} objects, one more mistake that costs {amount(report.dearest)} would reverse that."
    )


def too_dear(report: PolicyReport, policy: Gate) -> str | None:
    best, allowed = report.best, policy.max_loss * report.test.constant_cost
    if not best or round(best.candidate - best.other - allowed, 9) <= 0:
        return None
    live = report.live and report.live.version == best.version
    which = f"live version {best.version}" if live else f"version {best.version}, which was once live"
    return (
        f"It needs a person's approval, as it costs more than {which}: {amount(best.candidate)} an image "
        f"against {amount(best.other)} on the same {best.images:,} test images. gate.max_loss allows "
        f"{amount(allowed)} more, which is {share(policy.max_loss)} of what a constant answer costs."
    )


def refusal(promises: Sequence[Promise], precision: float) -> str | None:
    """Why the precision could not be promised, and how much data would do."""
    refused = [promise for promise in promises if promise.sure is None]
    if not refused:
        return None
    tags = [promise.tag for promise in refused if promise.tag is not None]
    if tags:
        said = f"for {names(tags)}, so every image that is given such a tag is marked for review"
    else:
        said = f"from {refused[0].objects:,} held-out objects, so every answer is marked for review"
    said = f"A precision of {share(precision)} cannot be promised {said}."
    if not all(promise.more for promise in refused):
        return (
            f"{said} Even the surest answers are too few, or too often wrong, for a hundred times as much "
            "data to do. Check the labels, or lower decision.min_precision."
        )
    more = max(promise.more or 0 for promise in refused)
    return (
        f"{said} There is too little data: if the figures hold, about {more:,} more labelled objects in the "
        "dataset would do. Otherwise, lower decision.min_precision."
    )


def dropped(settings: Sequence[str], live: int) -> str:
    return (
        f"It needs a person's approval, as it lacks the {' and '.join(settings)} of live version {live}. "
        "To give every run a policy, use `nestling settings set`."
    )


def _pays(tally: Tally) -> bool:
    return round(tally.cost - tally.constant_cost, 9) <= 0


def _no_dearer(live: CostComparison) -> GateCheck:
    figures = (
        f"live version {live.version}: {amount(live.candidate)} an image against {amount(live.other)} on the "
        f"same {live.images:,} test images (one-sided paired randomisation test over objects, p ="
    )
    if live.p_worse <= SIGNIFICANCE:
        return GateCheck(False, f"It costs more than {figures} {live.p_worse:.2g}).")
    if live.p_better <= SIGNIFICANCE:
        return GateCheck(True, f"It costs less than {figures} {live.p_better:.2g}).")
    return GateCheck(True, f"It is not shown to cost more than {figures} {live.p_worse:.2g}).")
