"""The gate's rules on each class, on all the held-out answers, and on how the dataset was split.

A rule that is applied to every class is corrected for multiple comparisons, so that chance breaks it no more
often among twenty small classes than among two.
"""

from collections.abc import Iterator, Mapping

from nestling.core.gate.evidence import ClassChange, ClassRecall, GateEvidence, PooledScores, Slice
from nestling.core.gate.rules import GateCheck, meets
from nestling.core.gate.statistics import SIGNIFICANCE, Estimate, tarone_level
from nestling.core.settings.schema import GateSettings
from nestling.core.wording import counted, join_few, quote_names

# Shrinking by less than this seldom hides what a person can see at a glance.
_MUCH_SHRUNK = 3


def check_pooled(judged: Mapping[str, Estimate], pooled: PooledScores, floor: float) -> Iterator[GateCheck]:
    """A figure that the test meets, but perhaps by luck, must meet the floor on all held-out images too."""
    for name, tested in judged.items():
        if meets(tested.value, floor) and tested.low < floor and not meets(pooled.judged[name].value, floor):
            yield GateCheck(
                False,
                f"Its {name} on all {counted(pooled.images, 'held-out image')} is {pooled.judged[name]}, "
                f"which is below gate.min_accuracy of {floor:.1%}, so the {tested.value:.1%} on its few test "
                "images is probably luck.",
            )
            return


def check_found(
    tested: Mapping[str, ClassRecall], pooled: Mapping[str, ClassRecall], floor: float
) -> Iterator[GateCheck]:
    """Declines a class that is never found, in more objects than chance would let a fair model miss.

    A fair model's recall is the floor. Where only the test images are all missed, it is half of that.
    """

    def is_missed(each: ClassRecall, fair: float) -> bool:
        return each.recall.value == 0 and (1 - fair) ** each.recall.trials <= SIGNIFICANCE / len(pooled)

    missed = {
        name: f"{counted(c.images, 'test image')}" for name, c in tested.items() if is_missed(c, floor / 2)
    }
    missed |= {
        name: f"{counted(c.images, 'held-out image')}" for name, c in pooled.items() if is_missed(c, floor)
    }
    if missed:
        named = [f"{name!r} (0 of {images})" for name, images in sorted(missed.items())]
        yield GateCheck(False, f"It never finds {join_few(named)}.")


def check_class_changes(
    changes: Mapping[str, ClassChange], measure: str, live: int, settings: GateSettings
) -> Iterator[GateCheck]:
    """Declines a class whose loss is both over `gate.max_loss` and significant."""
    level = tarone_level([each.changed for each in changes.values()])
    worse = [
        f"{name!r} ({each.candidate:.1%} against {each.other:.1%} on {counted(each.images, 'test image')})"
        for name, each in sorted(changes.items(), key=lambda item: item[1].p_worse)
        if round(each.other - each.candidate, 9) > settings.max_loss and each.p_worse <= level
    ]
    if worse:
        yield GateCheck(
            False, f"Its {measure} is clearly worse than live version {live}'s for {join_few(worse)}."
        )


def evidence_holds(evidence: GateEvidence) -> Iterator[str]:
    if evidence.leaking:
        yield (
            "It needs a person's approval, as its test is known to leak: test images of "
            f"{quote_names(evidence.leaking)} show objects that it trained on, so its figures may be far too "
            "good. Add images of other objects or, if these do show different ones, say so in labels.group."
        )
    if evidence.left_out:
        named = [f"{name!r} ({counted(images, 'image')})" for name, images in evidence.left_out.items()]
        yield (
            f"It needs a person's approval, as the run had to leave out {join_few(named)}, and the model "
            "will answer wrongly for every such image. The data report says why."
        )


def describe_slices(slices: list[Slice]) -> Iterator[str]:
    worse = [
        f"{each.column} is {each.value!r} ({each.accuracy:.1%} of {counted(each.images, 'held-out image')} "
        f"are right, against {each.others:.1%} of the others)"
        for each in sorted(slices, key=lambda each: each.accuracy)
        if each.worse
    ]
    if worse:
        yield f"It does clearly worse where {', and where '.join(worse[:5])}."


def describe_shrinking(shrunk: float | None) -> Iterator[str]:
    if shrunk and shrunk >= _MUCH_SHRUNK:
        yield (
            f"The images were shrunk {shrunk:.0f} times for the model, which can hide small details. If the "
            "classes differ in those, crop the images to the part that matters, or cut them into tiles."
        )
