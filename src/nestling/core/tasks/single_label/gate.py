"""The gate's rules for one class an image."""

from collections.abc import Iterator

from nestling.core import statistics
from nestling.core.settings.schema import Gate
from nestling.core.tasks.rules import SIGNIFICANCE, floor, recall_floor
from nestling.core.tasks.single_label.metrics import Comparison, Evaluation, Scores
from nestling.core.tasks.task import Check


def floors(evaluation: Evaluation, policy: Gate) -> Iterator[Check]:
    scores = evaluation.scores
    yield floor("Accuracy", scores.accuracy, evaluation.test_images, policy)
    yield floor("Balanced accuracy", scores.balanced_accuracy, evaluation.test_images, policy)


def every_class(scores: Scores, policy: Gate) -> Iterator[Check]:
    answers = {name for row in scores.confusion_matrix.values() for name, count in row.items() if count}
    if len(answers) == 1:
        yield Check(False, f"The model answers {answers.pop()!r} for every test image.")
    yield from recall_floor(
        {name: (c.recall.value, c.support) for name, c in scores.per_class.items()}, policy
    )


def no_worse(live: Comparison) -> Check:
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
