"""An image's label is the name of one class."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from nestling.core.dataset.examples import Example
from nestling.core.errors import InputError
from nestling.core.tasks.labels import LabelRules


class ClassLabelRules(LabelRules):
    task = "single-label"
    meaning = "one class"
    field = "label"
    mismatch_advice = "unset labels.task"

    def labelled(self, example: Example, names: Sequence[str]) -> Example:
        if len(names) != 1:
            raise InputError(f"{example.uri}: the project is single-label, so give exactly one class.")
        return replace(example, label=names[0])

    def as_cell(self, names: Sequence[str]) -> str:
        return names[0]

    def predicted(self, prediction: Mapping[str, Any]) -> tuple[dict[str, float], float]:
        return {prediction["label"]: prediction["confidence"]}, prediction["confidence"]


LABEL_RULES = ClassLabelRules()
