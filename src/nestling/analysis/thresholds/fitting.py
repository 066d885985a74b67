"""Fits the prior correction and a policy's thresholds, on images that the model did not train on."""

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
from nestling.serving.calibration import PriorCorrection
from nestling.serving.images import Floats
from nestling.serving.policies import CostModel, Doubles, Policy, log_probabilities
from nestling.serving.tasks import answer_types

_INVERSE_TEMPERATURES = (0.1, 10.0)
# In log-likelihood: a ratio of 20 to 1.
_CLEARLY_BETTER = 3.0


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
    """Of shape (images, classes), before the prior correction."""

    @cached_property
    def sample(self) -> LabelledSample:
        images = self.about.images
        labels, families = [image.numbers for image in images], [image.family for image in images]
        return LabelledSample.of(self.about.classes, labels, families, [image.weight for image in images])

    @property
    def exclusive(self) -> bool:
        return TASKS[self.about.task].exclusive_classes

    def with_prior_correction(self, correction: PriorCorrection | None = None) -> "PolicyFitter":
        """With the model's own or, if it has none, one fitted here. Only classes that compete need one."""
        if not self.exclusive:
            return self
        correction = correction or fit_prior_correction(self.sample, self.probabilities)
        stored = {"power": correction.inverse_temperature, "offsets": list(correction.bias)}
        return replace(self, about=self.about.model_copy(update=stored))

    def fit(self, decision: DecisionSettings) -> FittedPolicy:
        about, sample, precision = self.about, self.sample, decision.min_precision
        answer_type = answer_types()[about.task]
        costs = answer_type.cost_model(decision.costs, about.classes)
        some_unpriced = bool(decision.costs and not costs.priced.all())
        policy = Policy(
            about.classes, decision.costs, min_precision=precision, keeps_thresholds=some_unpriced
        )
        answers = answer_type.from_probabilities(about.classes, self.probabilities, about.thresholds, policy)
        answers = answers.corrected(PriorCorrection(about.power, about.offsets) if about.offsets else None)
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
        return FittedPolicy(
            policy, guarantees, costs, answers, sample.score(answers.chosen, answers.review, costs)
        )

    def _guarantee(self, name: str | None, curve: RiskCurve, precision: float) -> PrecisionGuarantee:
        threshold = curve.confidence_threshold(precision)
        growth = curve.growth_needed(precision) if threshold is None else None
        more = growth and rounded_up((growth - 1) * self.about.objects)
        return PrecisionGuarantee(tag=name, sure=threshold, objects=curve.families, more=more)


def fit_prior_correction(
    sample: LabelledSample, probabilities: Floats, counts: Doubles | None = None
) -> PriorCorrection:
    """Bias-corrected temperature scaling (Alexandari et al., 2020), of shape (images, classes).

    `counts` has the size of each class in the dataset, and defaults to its weight in the sample. The bias
    starts from Bayes' rule, as the log of each class's share, and leaves it only as far as the families give
    evidence. A class that the sample lacks keeps that start.
    """
    counts = (sample.weights @ sample.truth if counts is None else counts) + 0.5
    bias, present = np.log(counts / counts.sum()), sample.truth.any(axis=0)
    if present.sum() < 2:
        return PriorCorrection(1, bias.round(6).tolist())
    families, logs = sample.effective_size(sample.weights), log_probabilities(probabilities)[:, present]
    weights = sample.weights * families / sample.weights.sum()
    # Laplace's rule: one more mistake than was seen, or a model that made none would be certain.
    smoothing = 1 / (families + 2)
    targets = np.where(sample.truth[:, present], 1 - smoothing, smoothing / (present.sum() - 1))
    # A user's script may not have weighted its classes, and then its probabilities hold their shares already.
    shifted, unshifted = (
        _softmax_cross_entropy(each, targets)[0] @ weights for each in (logs + bias[present], logs)
    )
    if unshifted < shifted - _CLEARLY_BETTER:
        bias[:] = 0
    scaling = fit_scaling(
        logs[None],
        targets,
        weights,
        _softmax_cross_entropy,
        bounds=_INVERSE_TEMPERATURES,
        bias=bias[present],
        prior=1,
    )
    bias[present] = scaling.bias
    return PriorCorrection(float(scaling.scales[0].round(6)), bias.round(6).tolist())


def _softmax_cross_entropy(logits: Doubles, targets: Doubles) -> tuple[Doubles, Doubles]:
    logs = log_softmax(logits, axis=1)
    return -(targets * logs).sum(axis=1), np.exp(logs) - targets
