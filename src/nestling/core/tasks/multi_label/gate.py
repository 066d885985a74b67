"""The gate's rules for tags."""

from collections.abc import Iterator

from nestling.core.settings.schema import Gate
from nestling.core.tasks.multi_label.metrics import TagComparison, TagEvaluation
from nestling.core.tasks.rules import SIGNIFICANCE, floor, recall_floor
from nestling.core.tasks.task import GateCheck


def floors(evaluation: TagEvaluation, policy: Gate) -> Iterator[GateCheck]:
    """One figure judges how the images are ranked, and the other the answers that the thresholds give."""
    scores, images = evaluation.scores, evaluation.test_images
    yield floor("Mean average precision", scores.mean_average_precision, images, policy)
    yield floor("Macro F1", scores.macro_f1, images, policy)


def every_tag(evaluation: TagEvaluation, policy: Gate) -> Iterator[GateCheck]:
    tags = evaluation.scores.per_class
    # Where most images have most tags, a model that never looks can meet both floors.
    if all(
        each.support - each.missed + each.false_alarms in (0, evaluation.test_images)
        for each in tags.values()
    ):
        yield GateCheck(False, "The model gives every test image the same tags.")
    yield from recall_floor({tag: (each.recall.value, each.support) for tag, each in tags.items()}, policy)


def no_worse(live: TagComparison) -> GateCheck:
    if not (live.candidate and live.live and live.test):
        return GateCheck(
            True, f"It shares no tag with live version {live.version}, so they were not compared."
        )
    figures = (
        f"live version {live.version}: mean average precision "
        f"{live.candidate.mean_average_precision.value:.1%} against "
        f"{live.live.mean_average_precision.value:.1%}, and macro F1 {live.candidate.macro_f1.value:.1%} "
        f"against {live.live.macro_f1.value:.1%}, on the same {live.images} test images (one-sided paired "
        "randomisation test of macro F1, p ="
    )
    if live.test.p_worse <= SIGNIFICANCE:
        return GateCheck(False, f"It is worse than {figures} {live.test.p_worse:.2g}).")
    if live.test.p_better <= SIGNIFICANCE:
        return GateCheck(True, f"It is better than {figures} {live.test.p_better:.2g}).")
    return GateCheck(
        True,
        f"It is not shown to be worse than {figures} {live.test.p_worse:.2g}). The test could have missed a "
        f"loss of up to {live.test.largest_plausible_loss * 100:.1f} points of macro F1.",
    )
