"""One class for each image: temperature scaling, the prior correction, and the Bayes decision under costs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from nestling.portable.nodes import Nodes, Value
from nestling.portable.tasks import Decision, rules_of
from nestling.serving.answers import ANOMALY, Answers
from nestling.serving.card import Card
from nestling.serving.outputs import ANOMALY_SCORE, LOGITS
from nestling.serving.policies import TIED_COST_RATIO, Policy


def decide(node: Nodes, outputs: Mapping[str, Value], card: Card) -> Decision:
    policy, classes = card.policy or Policy(card.classes), len(card.classes)
    probabilities = balanced = node.softmax(node("Div", outputs[LOGITS], float(card.calibration.temperature)))
    if correction := card.calibration.prior_correction:
        probabilities = _corrected(node, balanced, correction.inverse_temperature, correction.bias)
    posteriors = _corrected(node, probabilities, policy.inverse_temperature, policy.bias)
    label = _cheapest(node, posteriors, policy) if policy.costs else node.argmax(balanced)
    chosen, doubtful = node.one_hot(label, classes), None
    if policy.confidence_thresholds:
        (threshold,) = policy.confidence_thresholds
        # The other classes' share keeps its digits in float32, where a confidence near 1 would lose them.
        others = node.masked_sum(posteriors, node("Not", chosen))
        # An answer that is not the likeliest has a confidence of 0.
        doubt = node("Max", others, node.as_float(node("Not", node("Equal", label, node.argmax(posteriors)))))
        doubtful = node("Greater", doubt, -1.0 if threshold is None else 1.0 - threshold)
    decision = Decision(probabilities, label, node.masked_sum(probabilities, chosen), doubtful)
    return _inspected(node, decision, outputs[ANOMALY_SCORE], rules_of(card))


def _inspected(node: Nodes, decision: Decision, score: Value, rules: Answers) -> Decision:
    """With any detector of good parts, which overrules a classifier that calls a strange image good."""
    if not (good := rules.good):
        return decision
    decision = replace(decision, scores={ANOMALY_SCORE: score})
    if not rules.names_defects:
        return decision
    called_good = node("Equal", decision.label, np.int32(good.column))
    overruled = node("And", called_good, node("Greater", score, float(good.threshold)))
    return replace(
        decision,
        label=node("Where", overruled, np.int32(rules.names.index(ANOMALY)), decision.label),
        confidence=node("Where", overruled, 1.0 - good.rate, decision.confidence),
        doubtful=decision.doubtful and node("Or", decision.doubtful, overruled),
    )


def _corrected(node: Nodes, probabilities: Value, inverse_temperature: float, bias: Sequence[float]) -> Value:
    logits = node("Mul", node.log(probabilities), float(inverse_temperature))
    return node.softmax(node("Add", logits, np.array(bias or 0, float)))


def _cheapest(node: Nodes, posteriors: Value, policy: Policy) -> Value:
    """The class of least expected cost. A tie goes to the likeliest."""
    # Without the floor, an unlikely mistake would cost 0 in float32, and tie with one that truly is free.
    expected = node("MatMul", node("Max", posteriors, 1e-30), policy.cost_matrix.table)
    least = node("Mul", node("ReduceMin", expected), TIED_COST_RATIO)
    dearer = node.as_float(node("Greater", expected, least))
    return node.argmax(node("Sub", posteriors, node("Mul", dearer, 2.0)))
