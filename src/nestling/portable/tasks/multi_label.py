"""Any number of tags for each image: those that reach their own thresholds.

Logits are compared in place of probabilities, since runtimes only approximate the sigmoid near 0 and 1.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from nestling.portable.nodes import Nodes, Value
from nestling.portable.tasks import Decision, rules_of
from nestling.serving.card import Card
from nestling.serving.outputs import LOGITS
from nestling.serving.policies import Doubles


def decide(node: Nodes, outputs: Mapping[str, Value], card: Card) -> Decision:
    logits = node("Div", outputs[LOGITS], float(card.calibration.temperature))
    thresholds = np.array(rules_of(card).thresholds, np.float32).tolist()
    chosen = node("Not", node("Less", logits, _least_logits(thresholds)))
    doubtful = None
    if card.policy and (sure := card.policy.confidence_thresholds):
        doubtful = node.any(node("And", chosen, node("Less", logits, _least_logits(sure))))
    # Tags whose probabilities round to 1 are tied, and the first of them is the label.
    label = node.argmax(node("Min", logits, _least_logits([1.0])))
    probabilities = node("Sigmoid", logits)
    return Decision(
        probabilities, label, node("ReduceMax", probabilities), doubtful, masks={"labels": chosen}
    )


def _least_logits(thresholds: Sequence[float | None]) -> Doubles:
    """For each threshold, the logit from which the sigmoid, rounded to float32, reaches it. None is never."""
    wanted = np.array([np.inf if each is None else each for each in thresholds], float).clip(0, 2)
    rounded = wanted.astype(np.float32)
    reached = np.where(rounded < wanted, np.nextafter(rounded, np.float32(2)), rounded)
    edge = ((reached.astype(float) + np.nextafter(reached, np.float32(0))) / 2).clip(0, 1)
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(edge) - np.log1p(-edge))
