"""`calibration` in model.json: what turns logits into probabilities that mean what they say."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .images import Floats
from .policies import Doubles, log_probabilities, softmax


@dataclass(frozen=True)
class PriorCorrection:
    """From probabilities that take classes to be equally common, to those for the dataset's class shares.

    Probabilities have shape (images, classes).
    """

    inverse_temperature: float = 1.0
    bias: Sequence[float] = ()

    def apply(self, balanced: Floats) -> Doubles:
        return softmax(self.inverse_temperature * log_probabilities(balanced) + np.array(self.bias or 0.0))

    def undo(self, corrected: Floats) -> Doubles:
        return softmax((log_probabilities(corrected) - np.array(self.bias or 0.0)) / self.inverse_temperature)


@dataclass(frozen=True)
class Calibration:
    """Logits are divided by `temperature`. With no `unknown_threshold`, no image is marked unknown."""

    temperature: float = 1.0
    unknown_threshold: float | None = None
    thresholds: tuple[float, ...] | None = None
    """For each class, the least probability at which it is given, if the task decides so."""
    prior_correction: PriorCorrection | None = None

    def scaled(self, logits: Floats) -> Doubles:
        return logits.astype(np.float64) / self.temperature
