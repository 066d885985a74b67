"""Fits a policy's prior correction and confidence thresholds, on images that the model did not train on."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

from nestling.analysis.calibration import fit_scaling
from nestling.analysis.thresholds.costs import LabelledSample
from nestling.analysis.thresholds.precision import RiskCurve, risk_curve
from nestling.core.gate.statistics import rounded_up
from nestling.core.models.policy import HeldOutSet, PolicyScores, PrecisionGuarantee
from nestling.core.settings.decision import DecisionSettings
from nestling.core.tasks.task import TASKS
from nestling.serving.answers import Answers
from nestling.serving.images import Floats
from nestling.serving.policies import CostModel, Doubles, Policy, log_probabilities
from nestling.serving.tasks import answer_types

_INVERSE_TEMPERATURES = (0.1, 10.0)


class FittedPolicy(NamedTuple):
    policy: Policy
    guarantees: list[PrecisionGuarantee]
    costs: CostModel
    answers: Answers
    """For the held-out images, as are the scores."""
    scores: PolicyScores


@dataclass(frozen=True)
class PolicyFitter:
    about: HeldOutSet
    probabilities: Floats
    """Of shape (images, classes)."""

    @cached_property
    def sample(self) -> LabelledSample:
        images = self.about.images
        labels, families = [image.numbers for image in images], [image.family for image in images]
        return LabelledSample.of(self.about.classes, labels, families, [image.weight for image in images])

    @property
    def exclusive(self) -> bool:
        return TASKS[self.about.task].exclusive_classes

    def with_prior_correction(self) -> "PolicyFitter":
        """Only classes that compete in a softmax are weighted in training, so only they need it."""
        if not self.exclusive:
            return self
        inverse_temperature, bias = fit_prior_correction(self.sample, self.probabilities)
        return replace(
            self, about=self.about.model_copy(update={"power": inverse_temperature, "offsets": bias})
        )

    def fit(self, decision: DecisionSettings) -> FittedPolicy:
        about, sample, precision = self.about, self.sample, decision.min_precision
        policy = Policy(about.classes, decision.costs, about.power, about.offsets, precision)
        answer_type = answer_types()[about.task]
        answers = answer_type.from_probabilities(about.classes, self.probabilities, about.thresholds, policy)
        guarantees = []
        if precision:
            confidences, wrong = (
                answers.decision_confidences,
                answers.by_decision(answers.chosen & ~sample.truth),
            )
            for at, name in enumerate(answers.decisions(about.classes)):
                curve = risk_curve(sample, confidences[:, at], wrong[:, at])
                guarantees.append(self._guarantee(name, curve, precision))
            policy = replace(policy, confidence_thresholds=[each.sure for each in guarantees])
            answers = replace(answers, policy=policy)
        costs = answers.cost_model(decision.costs, about.classes)
        return FittedPolicy(
            policy, guarantees, costs, answers, sample.score(answers.chosen, answers.review, costs)
        )

    def _guarantee(self, name: str | None, curve: RiskCurve, precision: float) -> PrecisionGuarantee:
        threshold = curve.confidence_threshold(precision)
        growth = curve.growth_needed(precision) if threshold is None else None
        more = growth and rounded_up((growth - 1) * self.about.objects)
        return PrecisionGuarantee(tag=name, sure=threshold, objects=curve.families, more=more)


def fit_prior_correction(sample: LabelledSample, probabilities: Floats) -> tuple[float, list[float]]:
    """Bias-corrected temperature scaling: the inverse temperature, and a bias for each class.

    The bias starts from Bayes' rule, as the log of each class's share, and leaves it only as far as the
    families give evidence. No head is weighted perfectly, and a user's script may not be at all.
    """
    families = sample.effective_size(sample.weights)
    # Laplace's rule: one more mistake than was seen, or a model that made none would be certain.
    smoothing = 1 / (families + 2)
    counts = sample.weights @ sample.truth + 0.5
    scaling = fit_scaling(
        log_probabilities(probabilities)[None],
        np.where(sample.truth, 1 - smoothing, smoothing / (len(sample.classes) - 1)),
        sample.weights * families / sample.weights.sum(),
        _softmax_cross_entropy,
        bounds=_INVERSE_TEMPERATURES,
        bias=np.log(counts / counts.sum()),
        prior=1,
    )
    return float(scaling.scales[0].round(6)), scaling.bias.round(6).tolist()


def _softmax_cross_entropy(logits: Doubles, targets: Doubles) -> tuple[Doubles, Doubles]:
    logs = log_softmax(logits, axis=1)
    return -(targets * logs).sum(axis=1), np.exp(logs) - targets
