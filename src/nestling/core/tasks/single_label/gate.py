"""The gate's rules for one class an image."""

from collections.abc import Iterator

from nestling.core import statistics
from nestling.core.settings.schema import Gate
from nestling.core.tasks.rules import SIGNIFICANCE, some
from nestling.core.tasks.single_label.metrics import Comparison, Evaluation, Scores
from nestling.core.tasks.task import Check


def floors(evaluation: Evaluation, policy: Gate) -> Iterator[Check]:
    scores = evaluation.scores
    for name, estimate in (("Accuracy", scores.accuracy), ("Balanced accuracy", scores.balanced_accuracy)):
        # A mean of recalls that is exactly the floor can land a rounding error below it.
        passed = round(estimate.value, 9) >= policy.min_accuracy
        yield Check(
            passed,
            f"{name} on {evaluation.test_images} test images is {estimate}, which "
            f"{'meets' if passed else 'is below'} gate.min_accuracy of {policy.min_accuracy:.1%}.",
        )


def every_class(scores: Scores, policy: Gate) -> Iterator[Check]:
    answers = {name for row in scores.confusion_matrix.values() for name, count in row.items() if count}
    if len(answers) == 1:
        yield Check(False, f"The model answers {answers.pop()!r} for every test image.")
    weak = [
        f"{name!r} ({result.recall.value:.1%} of {result.support})"
        for name, result in scores.per_class.items()
        if result.recall.value < policy.min_recall
    ]
    if weak:
        yield Check(False, f"Recall is below gate.min_recall of {policy.min_recall:.1%} for {some(weak)}.")
    elif policy.min_recall:
        yield Check(True, f"Every class's recall meets gate.min_recall of {policy.min_recall:.1%}.")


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
