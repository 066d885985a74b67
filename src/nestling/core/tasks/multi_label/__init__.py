"""Each image has any number of tags, or none. Its classes are the tags."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from nestling.core.settings.schema import Gate
from nestling.core.tasks.multi_label import gate
from nestling.core.tasks.multi_label.metrics import TagComparison, TagEvaluation, TagPrediction
from nestling.core.tasks.task import CLOSE_CALL, GateCheck, Task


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

    def floors(self, evaluation: TagEvaluation, policy: Gate) -> Iterable[GateCheck]:
        return [*gate.floors(evaluation, policy), *gate.every_tag(evaluation, policy)]

    def no_worse(self, comparison: TagComparison) -> GateCheck:
        return gate.no_worse(comparison)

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
