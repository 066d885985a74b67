"""Each task's decision as graph nodes. A property test holds each to its `Answers` in `serving.tasks`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from nestling.core.tasks import ByTask
from nestling.portable.nodes import Nodes, Value
from nestling.serving.answers import Answers
from nestling.serving.card import Card


@dataclass(frozen=True)
class Decision:
    probabilities: Value
    """Of shape (1, classes)."""
    label: Value
    """An index into `Answers.names`, of shape (1, 1)."""
    confidence: Value
    """Of shape (1, 1)."""
    doubtful: Value | None = None
    """Whether it needs a review even if the image is known, of shape (1, 1). None if no answer ever does."""
    masks: Mapping[str, Value] = field(default_factory=dict)
    """More outputs, under the endpoint's keys, each a mask of shape (1, classes)."""
    scores: Mapping[str, Value] = field(default_factory=dict)
    """More outputs, under the endpoint's keys, each of one number."""


def rules_of(card: Card) -> Answers:
    """Serving's answers for no image, which have the thresholds in force and the names that can be given."""
    none = np.empty((0, len(card.classes)), np.float32)
    answers = card.answers.from_probabilities(card.classes, none, card.calibration.thresholds, card.policy)
    return answers.inspected(card, none)


Decide = Callable[[Nodes, Mapping[str, Value], Card], Decision]
"""From the network's outputs that the task's `Answers.outputs` names, and any detector's score."""
DECIDE: ByTask[Decide] = ByTask("nestling.portable.tasks.{}", "decide")
