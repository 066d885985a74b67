"""From settings to a policy, on answers for images that the model had not trained on."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nestling.analysis.thresholds.costs import Answers, Sample, fit_chances
from nestling.analysis.thresholds.precision import Cuts, cuts
from nestling.core.gate.statistics import rounded_up
from nestling.core.models.policy import HeldOutSet, Promise, Tally
from nestling.core.settings.decision import Decision

Floats = NDArray[np.float32]
Apply = Callable[[Mapping[str, Any], Sequence[str], Floats, tuple[float, ...] | None], Answers]
"""`nestling.serving.answers.under_policy`, which jobs and the client each import in their own way."""


class FittedPolicy(NamedTuple):
    policy: dict[str, Any]
    """For model.json."""
    promises: list[Promise]
    answers: Answers
    tally: Tally


@dataclass(frozen=True)
class PolicyFitter:
    about: HeldOutSet
    probabilities: Floats
    apply: Apply

    @cached_property
    def sample(self) -> Sample:
        about = self.about
        numbers, families = [i.numbers for i in about.images], [i.family for i in about.images]
        weights = [image.weight for image in about.images]
        return Sample.of(about.classes, about.task == "multi-label", numbers, families, weights)

    def calibrated(self) -> "PolicyFitter":
        """With the power and offsets. Tags were not weighted in training, so they need none."""
        if self.sample.tags:
            return self
        power, offsets = fit_chances(self.sample, self.probabilities)
        about = self.about.model_copy(update={"power": power, "offsets": offsets})
        return PolicyFitter(about, self.probabilities, self.apply)

    def fit(self, decision: Decision) -> FittedPolicy:
        about, precision = self.about, decision.min_precision
        policy = decision.model_dump() | {"power": about.power, "offsets": about.offsets, "sure": []}
        answers, promises = self._answers(policy), []
        if precision:
            tags = about.classes if self.sample.tags else [None]
            promises = [
                self._promise(t, c, precision) for t, c in zip(tags, self._cuts(answers), strict=True)
            ]
            policy["sure"] = [promise.sure for promise in promises]
            answers = self._answers(policy)
        tally = self.sample.tally(answers.chosen, answers.review, answers.prices)
        return FittedPolicy(policy, promises, answers, tally)

    def _answers(self, policy: Mapping[str, Any]) -> Answers:
        return self.apply(policy, self.about.classes, self.probabilities, self.about.thresholds)

    def _cuts(self, answers: Answers) -> list[Cuts]:
        sample, wrong = self.sample, answers.chosen & ~self.sample.truth
        if not sample.tags:
            return [cuts(sample, answers.sureness[:, 0], np.asarray(wrong.any(axis=1)))]
        given = answers.sureness * answers.chosen
        return [cuts(sample, given[:, tag], wrong[:, tag]) for tag in range(len(sample.classes))]

    def _promise(self, tag: str | None, found: Cuts, precision: float) -> Promise:
        sure = found.sure(precision)
        growth = found.growth(precision) if sure is None else None
        more = growth and rounded_up((growth - 1) * self.about.objects)
        return Promise(tag=tag, sure=sure, objects=found.objects, more=more)
