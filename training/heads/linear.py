"""A trained head as arrays. A model's logits are the sum of its parts'. Nothing here needs TensorFlow."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nestling.serving.images import Floats
from nestling.serving.outputs import PATCHES


@dataclass(frozen=True)
class Part:
    """A linear layer on one of the backbone's outputs, with the standardisation folded in.

    On patches it scores each, and takes the log of the mean of their exponentials, so that one patch can
    decide. `gain` multiplies that.
    """

    reads: str
    kernel: Floats
    bias: Floats
    gain: float = 1

    def logits(self, values: Floats) -> Floats:
        scores = values @ self.kernel
        if self.reads == PATCHES:
            peaks = scores.max(axis=1)
            scores = self.gain * (peaks + np.log(np.exp(scores - peaks[:, None]).mean(axis=1)))
        return np.asarray(scores + self.bias, np.float32)

    def times(self, factor: float, plus: Floats | float = 0) -> Self:
        bias = (self.bias * factor + plus).astype(np.float32)
        if self.reads == PATCHES:
            return replace(self, bias=bias, gain=self.gain * factor)
        return replace(self, kernel=(self.kernel * factor).astype(np.float32), bias=bias)
