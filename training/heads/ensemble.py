"""Stacking: weights for the heads' out-of-fold logits, and a paired test of two ensembles' losses."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nestling.analysis.calibration import fit_scaling
from nestling.serving.images import Floats
from training.tasks.task import Labels, TrainingTask

_WEIGHT_BOUNDS = (1e-3, 1e3)
# Two ensembles that are nearly alike differ very steadily, by a share of the loss that nobody would notice.
_NEGLIGIBLE_SHARE = 0.04
# A weight is fitted to the very images that score it, which can save this much loss in all by luck.
_OPTIMISM = 2.0


@dataclass(frozen=True)
class Ensemble:
    weights: list[float]
    """What each head's logits are multiplied by."""
    bias: Floats
    logits: Floats
    """Of shape (images, classes)."""
    losses: Floats
    """Each image's weighted cross-entropy."""

    @property
    def loss(self) -> float:
        return float(self.losses.sum())

    def worse_than(self, other: "Ensemble", families: Labels) -> float:
        """The paired difference in loss, in standard errors. A family's images count as one observation."""
        _, family = np.unique(families, return_inverse=True)
        gaps = np.bincount(family, self.losses - other.losses)
        error = max(gaps.std() * np.sqrt(len(gaps)), _NEGLIGIBLE_SHARE * other.loss, _OPTIMISM / len(gaps))
        return float(gaps.sum() / error)


def fit_ensemble(logits: Sequence[Floats], labels: Labels, task: TrainingTask) -> Ensemble:
    """The weighted sum of logits, each of shape (images, classes), with the least cross-entropy.

    For one head this is temperature scaling. Where classes are not weighted alike, each also gets a bias.
    """
    stacked, classes = np.array(logits, np.float32), logits[0].shape[1]
    weights = task.sample_weights(labels).astype(np.float32)
    # One more mistake than was seen, or heads that make none would be made infinitely confident.
    targets = task.targets(labels, classes, 1 / (len(labels) + 2))
    bias = None if task.balanced else np.zeros(classes)
    scaling = fit_scaling(
        stacked, targets, weights, task.cross_entropy, bounds=_WEIGHT_BOUNDS, bias=bias, tolerance=1e-6
    )
    combined = scaling.apply(stacked)
    losses, _ = task.cross_entropy(combined, task.targets(labels, classes))
    return Ensemble(scaling.scales.tolist(), scaling.bias.astype(np.float32), combined, losses * weights)
