"""What training asks of a task.

Only the methods on tensors import TensorFlow, since a user's script must have it to itself.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from nestling.analysis.calibration import fit_temperature
from nestling.analysis.label_audit import FindSuspects
from nestling.core.dataset.splits import DatasetRow
from nestling.core.tasks import TaskName
from nestling.serving.images import Floats

Labels = NDArray[np.signedinteger[Any]]
Tensor = Any


class ReportedScores(BaseModel):
    """What a user's script says of one split, which need not be more than the loss."""

    loss: float
    accuracy: float | None = None
    balanced_accuracy: float | None = None
    mean_average_precision: float | None = Field(None, exclude_if=lambda value: value is None)


class SplitScores(ReportedScores):
    """`loss` is the task's cross-entropy."""

    accuracy: float
    balanced_accuracy: float

    def beats(self, other: "SplitScores") -> bool:
        """A lower loss, at no cost in mean average precision or, without that, in either accuracy."""
        gains = [self.accuracy - other.accuracy, self.balanced_accuracy - other.balanced_accuracy]
        if self.mean_average_precision is not None and other.mean_average_precision is not None:
            gains = [self.mean_average_precision - other.mean_average_precision]
        # Equal shares can differ in their last digit, with the order in which they were summed.
        return self.loss < other.loss and min(gains) > -1e-9


class TrainingTask(ABC):
    name: TaskName
    balanced: bool
    """Whether `sample_weights` give every class the same share."""
    activation: str
    """The name of the function that turns logits into probabilities."""
    keras_labels: type[np.number[Any]]
    """The type that Keras' loss for this task takes its labels in."""
    suspect_labels: FindSuspects
    """The label audit's test of each label."""

    @abstractmethod
    def labels(self, rows: Iterable[DatasetRow], classes: int) -> Labels:
        """The rows' labels, in the form that the other methods take."""

    @abstractmethod
    def strata(self, labels: Labels) -> Labels:
        """A number for each example, such that taking the numbers in turn reaches every class soon."""

    @abstractmethod
    def classes_present(self, labels: Labels) -> set[int]:
        """The classes that have an example."""

    @abstractmethod
    def targets(self, labels: Labels, classes: int, smoothing: float = 0) -> Floats:
        """A 1 for each of an example's classes, and a 0 for the others, unless smoothed."""

    @abstractmethod
    def cross_entropy(self, logits: Floats, targets: Floats) -> tuple[Floats, Floats]:
        """`losses` with its gradient, in NumPy, for the many small fits that TensorFlow is slow to set up."""

    @abstractmethod
    def background_class(self, labels: Labels) -> int | None:
        """The class that an image has when nothing in it stands out, if every image must have one."""

    @abstractmethod
    def sample_weights(self, labels: Labels) -> NDArray[np.float64]:
        """Each example's share of the loss."""

    @abstractmethod
    def losses(self, logits: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        """Each example's cross-entropy with its smoothed labels."""

    @abstractmethod
    def minimum_loss(self, classes: int, smoothing: float) -> float:
        """What `losses` gives a perfect fit."""

    @abstractmethod
    def correct(self, logits: Tensor, labels: Tensor) -> Tensor:
        """How right each example's answer is, from 0 to 1."""

    @abstractmethod
    def score(self, logits: Floats, labels: Labels) -> SplitScores: ...

    @abstractmethod
    def one_more_mistake(self, images: int, classes: int) -> float:
        """The label smoothing that allows for one more mistake than was seen (Laplace's rule of succession).

        With it, n answers that are all correct earn a confidence of (n + 1) / (n + 2), not certainty.
        """

    @abstractmethod
    def are_probabilities(self, outputs: Floats) -> bool:
        """Whether outputs of shape (images, classes) seem to have been through `activation`."""

    @abstractmethod
    def thresholds(self, logits: Floats, labels: Labels) -> tuple[float, ...] | None:
        """For the card, from calibrated logits of images that the model did not train on."""

    @abstractmethod
    def logits(self, probabilities: Floats) -> Floats:
        """Logits that give these probabilities."""

    def calibrate(self, logits: Floats, labels: Labels) -> tuple[float, SplitScores]:
        """Temperature scaling: the temperature, and the scores at it."""
        targets = self.targets(labels, logits.shape[1], self.one_more_mistake(*logits.shape))
        temperature = fit_temperature(logits, targets, self.cross_entropy)
        return temperature, self.score(logits / np.float32(temperature), labels)
