"""Made-up answers whose true chances are known, as a head that was trained with class weights gives them."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, softmax

from nestling.analysis.thresholds.fitting import PolicyFitter
from nestling.core.dataset.splits import Span
from nestling.core.models.policy import HeldOutImage, HeldOutSet
from nestling.serving.tasks import answer_types

CLASSES = ["crack", "fine", "stain"]
SHARES = np.array([0.05, 0.85, 0.1])
NOWHERE = Span(shard="", offset=0, length=0)


class Drawn(NamedTuple):
    truth: np.ndarray
    probabilities: np.ndarray
    families: np.ndarray
    task: str = "single-label"
    thresholds: tuple | None = None

    def held_out(self, weights=None):
        weights = np.ones(len(self.truth)) if weights is None else weights
        images = [
            HeldOutImage(uri="", numbers=np.flatnonzero(row).tolist(), family=f, weight=w, thumbnail=NOWHERE)
            for row, f, w in zip(self.truth, self.families, weights, strict=True)
        ]
        about = HeldOutSet(
            task=self.task,
            classes=CLASSES,
            thresholds=self.thresholds,
            objects=len(set(self.families.tolist())),
            images=images,
        )
        return PolicyFitter(about, self.probabilities).with_prior_correction()

    def under(self, policy, correction=None):
        kind = answer_types()[self.task]
        return kind.from_probabilities(CLASSES, self.probabilities, self.thresholds, policy).corrected(
            correction
        )

    def fitted_by(self, fitted):
        return self.under(fitted.policy, fitted.answers.prior_correction)


def draw(objects, seed=0, skill=2.5, shots=1, shares=SHARES):
    chance = np.random.default_rng(seed)
    truth = np.eye(3, dtype=bool)[chance.choice(3, objects, p=shares)]
    probabilities = softmax(skill * (skill * truth + chance.normal(size=truth.shape)), axis=1)
    families = np.arange(objects * shots) % objects
    return Drawn(truth[families], probabilities[families].astype(np.float32), families)


def draw_tags(objects, seed=0, skill=3.0, shares=(0.3, 0.5, 0.01)):
    chance, shares = np.random.default_rng(seed), np.array(shares)
    truth = chance.random((objects, 3)) < shares
    logits = skill * (skill * (truth - 0.5) + chance.normal(size=truth.shape)) + np.log(shares / (1 - shares))
    return Drawn(truth, expit(logits).astype(np.float32), np.arange(objects), "multi-label", (0.4,) * 3)
