"""The gate's rules for one class an image."""

from collections.abc import Iterator

from nestling.core.gate import statistics
from nestling.core.settings.schema import Gate
from nestling.core.tasks.rules import SIGNIFICANCE, floor, recall_floor
from nestling.core.tasks.single_label.metrics import Comparison, Evaluation, Scores
from nestling.core.tasks.task import GateCheck


def floors(evaluation: Evaluation, policy: Gate) -> Iterator[GateCheck]:
    scores = evaluation.scores
    yield floor("Accuracy", scores.accuracy, evaluation.test_images, policy)
    yield floor("Balanced accuracy", scores.balanced_accuracy, evaluation.test_images, policy)


def every_class(scores: Scores, policy: Gate) -> Iterator[GateCheck]:
    answers = {name for row in scores.confusion_matrix.values() for name, count in row.items() if count}
    if len(answers) == 1:
        yield GateCheck(False, f"The model answers {answers.pop()!r} for every test image.")
    yield from recall_floor(
        {name: (c.recall.value, c.support) for name, c in scores.per_class.items()}, policy
    )


def no_worse(live: Comparison) -> GateCheck:
    if not (live.candidate and live.live):
        return GateCheck(
            True, f"It shares no class with live version {live.version}, so they were not compared."
        )
    worse, better = live.changes
    test = "one-sided exact McNemar test"
    if (worse, better) != (live.broken, live.fixed):
        test += f" on the objects that they show, of which {better} did better and {worse} worse"
    figures = (
        f"live version {live.version}: {live.candidate.accuracy.value:.1%} against "
        f"{live.live.accuracy.value:.1%} on the same {live.images} test images, with {live.fixed} answers "
        f"fixed and {live.broken} broken ({test}, p ="
    )
    if (p_worse := statistics.mcnemar_worse(worse, better)) <= SIGNIFICANCE:
        return GateCheck(False, f"It is worse than {figures} {p_worse:.2g}).")
    if (p_better := statistics.mcnemar_worse(better, worse)) <= SIGNIFICANCE:
        return GateCheck(True, f"It is better than {figures} {p_better:.2g}).")
    return GateCheck(
        True,
        f"It is not shown to be worse than {figures} {p_worse:.2g}). "
        f"The test could have missed a loss of up to {live.plausible_loss() * 100:.1f} points.",
    )
