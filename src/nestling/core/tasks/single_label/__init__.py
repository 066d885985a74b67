"""Each image has exactly one class."""

from collections.abc import Iterable, Mapping
from typing import Any

from nestling.core.settings.schema import Gate
from nestling.core.tasks.single_label import gate
from nestling.core.tasks.single_label.metrics import Comparison, Evaluation, Prediction
from nestling.core.tasks.task import CLOSE_CALL, GateCheck, Task


class SingleLabel(Task[Evaluation]):
    name = Evaluation.task
    evaluation = Evaluation
    prediction = Prediction
    exclusive_classes = True

    def floors(self, evaluation: Evaluation, policy: Gate) -> Iterable[GateCheck]:
        return [*gate.floors(evaluation, policy), *gate.every_class(evaluation.scores, policy)]

    def no_worse(self, comparison: Comparison) -> GateCheck:
        return gate.no_worse(comparison)

    def mistake(
        self, recorded: Mapping[str, float], answer: list[str] | None, prediction: Mapping[str, Any]
    ) -> str | None:
        # Versions that recorded no answer all gave the likeliest class.
        (expected,) = answer or [max(recorded, key=recorded.__getitem__)]
        label = prediction["label"]
        if label in recorded and abs(recorded[label] - recorded[expected]) <= CLOSE_CALL:
            return None
        return f"The endpoint answered {label!r} for a known image that this version calls {expected!r}."


TASK = SingleLabel()
