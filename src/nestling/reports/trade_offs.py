"""The misses, false alarms and review load that decision settings would give on out-of-fold predictions.

The evaluation job's own code fits each policy, here in this process.
"""

import io
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Literal, Self

import numpy as np

from nestling.analysis.thresholds.costs import PositiveClass
from nestling.analysis.thresholds.fitting import FittedPolicy, PolicyFitter
from nestling.aws.bucket import Bucket
from nestling.core.errors import InputError
from nestling.core.gate.rules import guarantee_refusal
from nestling.core.models.policy import HeldOutSet
from nestling.core.settings.decision import DecisionSettings, nearest
from nestling.core.storage.layout import RunKeys
from nestling.core.tasks.task import TASKS
from nestling.pipeline.review.views import View
from nestling.serving.policies import Mask

COSTS = (1, 2, 3, 5, 10, 20, 30, 50, 100, 200, 500, 1000)
PRECISIONS = (0, 0.8, 0.85, 0.9, 0.92, 0.94, 0.95, 0.96, 0.97, 0.98, 0.99, 0.995, 0.999)
# Each point of a curve fits a whole policy, in a time that grows with the square of this.
MAX_CURVE_CLASSES = 200
ImageSet = Literal["missed", "false_alarms", "review"]


def read_held_out(bucket: Bucket, run: str) -> PolicyFitter:
    keys = RunKeys(run)
    about = bucket.read(keys.held_out, HeldOutSet)
    probabilities = np.load(io.BytesIO(bucket.open(keys.held_out_probabilities).read()), allow_pickle=False)
    return PolicyFitter(about, probabilities)


@dataclass(frozen=True)
class TradeOff:
    """One choice of decision settings, with its mistakes counted for a positive class."""

    fitter: PolicyFitter
    decision: DecisionSettings
    positive: PositiveClass
    has_direction: bool = True
    """False if nobody said what to look for and the data does not show it, so `positive` is arbitrary."""

    @classmethod
    def of(
        cls, fitter: PolicyFitter, decision: DecisionSettings, positive: PositiveClass | None = None
    ) -> Self:
        classes = fitter.about.classes
        decision.check(classes, TASKS[fitter.about.task].exclusive_classes)
        if positive and positive.name not in classes:
            raise InputError(
                f"There is no class {positive.name!r}. Did you mean {nearest(positive.name, classes)!r}?"
            )
        if positive and positive.others and not fitter.exclusive:
            raise InputError("Each tag is decided by itself, so look for one tag.")
        defects = PositiveClass(fitter.about.normal, others=True) if fitter.about.normal else None
        known = (
            positive or defects or PositiveClass.guess(fitter.sample, decision, exclusive=fitter.exclusive)
        )
        return cls(fitter, decision, known or PositiveClass.rarest(fitter.sample), known is not None)

    @cached_property
    def fitted(self) -> FittedPolicy:
        return self.fitter.fit(self.decision)

    @property
    def prices(self) -> tuple[float, float]:
        """The cost of a miss, and of a false alarm."""
        return self.fitted.costs.worst(self.positive.among(self.fitter.about.classes))

    @property
    def is_priced(self) -> bool:
        """Whether costs decide the positive class. A model with none does not answer as costs of 1 would."""
        return bool(self.fitted.costs.priced[self.positive.among(self.fitter.about.classes)].any())

    @cached_property
    def sets(self) -> dict[ImageSet, Mask]:
        """Masks of shape (images,). An image that goes to a person is neither missed nor a false alarm."""
        review = self.fitted.answers.review
        missed, false = self.positive.mistakes(self.fitter.sample, self.fitted.answers.chosen)
        return {"missed": missed & ~review, "false_alarms": false & ~review, "review": review}

    def with_cost(self, cost: float, *, miss: bool) -> Self:
        """The present cost gives this very trade-off, so a curve passes through the figure beside it."""
        if self.is_priced and cost == self.prices[not miss]:
            return self
        decision = self.positive.repriced(self.decision, cost, miss=miss, exclusive=self.fitter.exclusive)
        return replace(self, decision=decision)

    def with_min_precision(self, precision: float) -> Self:
        return replace(self, decision=self.decision.model_copy(update={"min_precision": precision}))

    def view(self) -> View:
        """The outcome of these settings, and its curves over the cost of a miss and over the precision."""
        fitted, (miss, false_alarm), classes = self.fitted, self.prices, self.fitter.about.classes
        drawn = len(classes) <= MAX_CURVE_CLASSES
        # With no cost set, a point at 1 would be taken for the model's own answers.
        costs = sorted({*COSTS, miss} if self.is_priced else {*COSTS} - {miss}) if drawn else []
        precisions = sorted({*PRECISIONS, self.decision.min_precision} - {0}) if drawn else []
        names = self.positive.mistake_names(classes, exclusive=self.fitter.exclusive)
        return {
            "decision": self.decision.model_dump(),
            "looking_for": str(self.positive),
            "has_direction": self.has_direction,
            "is_priced": self.is_priced,
            "miss_name": names[0],
            "false_alarm_name": names[1],
            "miss_cost": miss,
            "false_alarm_cost": false_alarm,
            **fitted.scores.model_dump(exclude={"broken", "review"}),
            **self._counts(),
            "promises": [promise.model_dump() for promise in fitted.guarantees],
            "refusal": guarantee_refusal(fitted.guarantees, self.decision.min_precision),
            "by_cost": [{"miss_cost": c, **self.with_cost(c, miss=True)._counts()} for c in costs],
            "by_precision": [
                {"min_precision": p, **self.with_min_precision(p)._counts()} for p in precisions
            ],
        }

    def rows(self, name: ImageSet) -> list[int]:
        """The rows of the images in a set, the most confident first."""
        rows = np.flatnonzero(self.sets[name])
        return sorted(rows.tolist(), key=lambda row: -self.fitted.answers.probabilities[row].max())

    def facts(self, row: int) -> View:
        """An image's labels and answer, under the keys that a test image's have."""
        classes, image = self.fitter.about.classes, self.fitter.about.images[row]
        truth = [classes[number] for number in image.numbers]
        given = list(compress(classes, self.fitted.answers.chosen[row]))
        probabilities = {
            name: float(self.fitted.answers.probabilities[row, classes.index(name)]) for name in truth + given
        }
        answer = TASKS[self.fitter.about.task].prediction.fields_of(truth, given, probabilities)
        return {"uri": image.uri, "unknown": False, **answer}

    def _counts(self) -> View:
        counts: View = {name: int(mask.sum()) for name, mask in self.sets.items()}
        return counts | {"review_share": self.fitted.scores.review}
