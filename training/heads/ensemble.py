"""Weighs the heads' out-of-fold logits against each other, and says how sure a difference in loss is."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from nestling.serving.images import Floats
from training.data.examples import Labels
from training.tasks.task import TrainingTask

_LEAST_GAIN, _MOST_GAIN = 1e-3, 1e3
# Two blends that are nearly the same differ very steadily, by a share of the loss that nobody would notice.
_TRIFLE = 0.04
# A gain is fitted to the very images that score it, which can save this much loss over all families by luck.
_LUCK = 2.0


@dataclass(frozen=True)
class Blend:
    gains: list[float]
    """What each head's logits are multiplied by."""
    offsets: Floats
    logits: Floats
    losses: Floats
    """Each image's share of the loss."""

    @property
    def loss(self) -> float:
        return float(self.losses.sum())

    def worse_than(self, other: "Blend", families: Labels) -> float:
        """By how many standard errors. A family's images count as one observation."""
        _, family = np.unique(families, return_inverse=True)
        gaps = np.bincount(family, self.losses - other.losses)
        return float(
            gaps.sum() / max(gaps.std() * np.sqrt(len(gaps)), _TRIFLE * other.loss, _LUCK / len(gaps))
        )


def blend(heads: Sequence[Floats], labels: Labels, task: TrainingTask[Any]) -> Blend:
    """The gains with the least loss. Where classes are not weighted alike, each also gets an offset."""
    stacked, count, classes = np.array(heads, np.float32), len(heads), heads[0].shape[1]
    weights = task.weights(labels).astype(np.float32)
    # One more mistake than was seen, or heads that make none would be made infinitely sure.
    targets = task.targets(labels, classes, 1 / (len(labels) + 2))

    def combine(parameters: NDArray[np.float64]) -> Floats:
        values = parameters.astype(np.float32)
        return np.asarray(np.tensordot(values[:count], stacked, 1) + values[count:])

    def objective(parameters: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        losses, slopes = task.cross_entropy(combine(parameters), targets)
        slopes *= weights[:, None]
        return float(losses @ weights), np.r_[np.tensordot(stacked, slopes, 2), slopes.sum(axis=0)].astype(
            float
        )

    bounds = [(_LEAST_GAIN, _MOST_GAIN)] * count + [(0, 0) if task.balanced else (None, None)] * classes
    start = np.r_[np.full(count, 1 / count), np.zeros(classes)]
    best = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-6).x
    losses, _ = task.cross_entropy(combine(best), task.targets(labels, classes))
    return Blend(best[:count].tolist(), best[count:].astype(np.float32), combine(best), losses * weights)
