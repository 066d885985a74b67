"""A trained head, which is a linear layer whatever method fitted it. A model sums its heads' logits."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nestling.serving.images import Floats
from nestling.serving.outputs import PATCHES

_CHUNK = 8192


@dataclass(frozen=True)
class LinearHead:
    """A linear layer on one of the backbone's outputs, with a `kernel` of shape (width, classes).

    On patches it scores each patch and pools by log-mean-exp, so that one patch can decide. `scale`
    multiplies the pooled score.
    """

    input_name: str
    kernel: Floats
    bias: Floats
    scale: float = 1

    @classmethod
    def from_standardised(cls, name: str, kernel: Floats, bias: Floats, mean: Floats, std: Floats) -> Self:
        """Folds the standardisation that it was trained with into the weights."""
        kernel = kernel / std[:, None]
        return cls(name, kernel.astype(np.float32), (bias - mean @ kernel).astype(np.float32))

    def logits(self, values: Floats) -> Floats:
        """From shape (images, width), or (images, patches, width), to (images, classes)."""
        scores = values @ self.kernel
        if self.input_name == PATCHES:
            peaks = scores.max(axis=1)
            scores = self.scale * (peaks + np.log(np.exp(scores - peaks[:, None]).mean(axis=1)))
        return np.asarray(scores + self.bias, np.float32)

    def scaled(self, factor: float, shift: Floats | float = 0) -> Self:
        """The head whose logits are `factor` times these, plus `shift`."""
        bias = (self.bias * factor + shift).astype(np.float32)
        if self.input_name == PATCHES:
            return replace(self, bias=bias, scale=self.scale * factor)
        return replace(self, kernel=(self.kernel * factor).astype(np.float32), bias=bias)


def mean_and_std(vectors: Floats) -> tuple[Floats, Floats]:
    """Each column's mean and standard deviation, without a copy of `vectors`, of shape (images, width)."""
    mean = vectors.mean(axis=0, dtype=np.float64).astype(np.float32)
    chunks = (vectors[start : start + _CHUNK] - mean for start in range(0, len(vectors), _CHUNK))
    std = np.sqrt(sum(np.einsum("nd,nd->d", chunk, chunk) for chunk in chunks) / len(vectors))
    # A feature that barely varies in training must not be magnified, along with int8's noise in it.
    return mean, np.maximum(std, max(0.05 * float(std.mean()), 1e-6))
