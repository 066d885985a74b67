"""Each image has any number of tags, or none. Its classes are the tags."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nestling.core.gate.rules import GateCheck, check_floor, check_recall, check_significance
from nestling.core.settings.schema import GateSettings
from nestling.core.tasks.multi_label.metrics import TagComparison, TagEvaluation, TagPrediction
from nestling.core.tasks.task import CLOSE_CALL, Task


class MultiLabel(Task[TagEvaluation]):
    name = TagEvaluation.task
    evaluation = TagEvaluation
    prediction = TagPrediction
    exclusive_classes = False
    metrics = ("validation:mean_average_precision",)

    def explain_too_few(self, classes: Sequence[str]) -> str:
        if not classes:
            return "No image has a tag."
        return f"The only tag is {classes[0]!r}. Make it a class, and the images without it another."

    def check_floors(self, evaluation: TagEvaluation, settings: GateSettings) -> Iterator[GateCheck]:
        """One figure judges how the images are ranked, and the other the answers that the thresholds give."""
        scores, images = evaluation.scores, evaluation.test_images
        yield check_floor("Mean average precision", scores.mean_average_precision, images, settings)
        yield check_floor("Macro F1", scores.macro_f1, images, settings)
        tags = scores.per_class
        # Where most images have most tags, a model that never looks can meet both floors.
        if all(each.support - each.missed + each.false_alarms in (0, images) for each in tags.values()):
            yield GateCheck(False, "The model gives every test image the same tags.")
        yield from check_recall(
            {tag: (each.recall.value, each.support) for tag, each in tags.items()}, settings
        )

    def check_against_live(self, live: TagComparison) -> GateCheck:
        if not (live.candidate and live.live and live.test):
            return GateCheck(
                True, f"It shares no tag with live version {live.version}, so they were not compared."
            )
        figures = (
            f"live version {live.version}: mean average precision "
            f"{live.candidate.mean_average_precision.value:.1%} against "
            f"{live.live.mean_average_precision.value:.1%}, and macro F1 {live.candidate.macro_f1.value:.1%} "
            f"against {live.live.macro_f1.value:.1%}, on the same {live.images} test images (one-sided "
            "paired randomisation test of macro F1"
        )
        hidden_loss = f"{live.test.largest_plausible_loss * 100:.1f} points of macro F1"
        return check_significance(figures, live.test.p_worse, live.test.p_better, hidden_loss)

    def mistake(
        self, recorded: Mapping[str, float], answer: list[str] | None, prediction: Mapping[str, Any]
    ) -> str | None:
        given, probabilities = prediction.get("labels"), prediction["probabilities"]
        if given is not None and probabilities.keys() == recorded.keys():
            disputed = set(given) ^ set(answer or ())
            if all(abs(probabilities[tag] - recorded[tag]) <= CLOSE_CALL for tag in disputed):
                return None
        return f"The endpoint answered {given!r} for a known image that this version tags {answer!r}."


TASK = MultiLabel()
