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


@dataclass(frozen=True)
class DetectorCard:
    """`detector` in model.json: how to read the graph's `anomaly_score`."""

    normal: str | None
    """The class that the memory holds. With None it holds every class, and only marks images unknown."""
    threshold: float
    """An image with a higher score is flagged."""
    rate: float
    """The share of new good images that are expected to be flagged, at most."""
    families: int
    """How many good families the threshold was set on."""

    @property
    def margin(self) -> float:
        """How far the threshold lies above a typical good image. It is never so small as to magnify noise."""
        return max(self.threshold - 1, 0.1)
