"""Each image has exactly one class."""

from collections.abc import Iterator, Mapping
from typing import Any

from nestling.core.gate.rules import GateCheck, check_floor, check_recall, check_significance
from nestling.core.gate.statistics import mcnemar_exact
from nestling.core.settings.schema import GateSettings
from nestling.core.tasks.single_label.metrics import (
    MulticlassComparison,
    MulticlassEvaluation,
    MulticlassPrediction,
)
from nestling.core.tasks.task import CLOSE_CALL, Task


class SingleLabel(Task[MulticlassEvaluation]):
    name = MulticlassEvaluation.task
    evaluation = MulticlassEvaluation
    prediction = MulticlassPrediction
    exclusive_classes = True

    def check_floors(self, evaluation: MulticlassEvaluation, settings: GateSettings) -> Iterator[GateCheck]:
        scores = evaluation.scores
        yield check_floor("Accuracy", scores.accuracy, evaluation.test_images, settings)
        yield check_floor("Balanced accuracy", scores.balanced_accuracy, evaluation.test_images, settings)
        answers = {name for row in scores.confusion_matrix.values() for name, count in row.items() if count}
        if len(answers) == 1:
            yield GateCheck(False, f"The model answers {answers.pop()!r} for every test image.")
        yield from check_recall(
            {name: (c.recall.value, c.support) for name, c in scores.per_class.items()}, settings
        )

    def check_against_live(self, live: MulticlassComparison) -> GateCheck:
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
            f"{live.live.accuracy.value:.1%} on the same {live.images} test images, with {live.fixed} "
            f"answers fixed and {live.broken} broken ({test}"
        )
        p_values = mcnemar_exact(worse, better), mcnemar_exact(better, worse)
        return check_significance(figures, *p_values, f"{live.plausible_loss() * 100:.1f} points")

    def mistake(
        self, recorded: Mapping[str, float], answer: list[str] | None, prediction: Mapping[str, Any]
    ) -> str | None:
        # Versions that recorded no answer all gave the likeliest class.
        (expected,) = answer or [max(recorded, key=recorded.__getitem__)]
        label = prediction["label"]
        if label in recorded and abs(recorded[label] - recorded[expected]) <= CLOSE_CALL:
            return None
        # A rare class wins from a low probability, so a close call shows as a small move in that.
        given = prediction.get("probabilities", {})
        if (
            label in recorded
            and given.keys() == recorded.keys()
            and 0 < round(max(abs(given[name] - recorded[name]) for name in recorded), 4) <= CLOSE_CALL
        ):
            return None
        return f"The endpoint answered {label!r} for a known image that this version calls {expected!r}."


TASK = SingleLabel()
