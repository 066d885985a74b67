"""A set of images, as a check of the traffic sees it."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from nestling.core.gate.statistics import effective_count

Floats = NDArray[np.float32]
Indices = NDArray[np.intp]
Marks = NDArray[np.bool_]
Patches = NDArray[np.float16]


@dataclass(frozen=True)
class Images:
    """Each field has a row for every image."""

    vectors: Floats
    features: Floats
    """Those of earlier blocks, which see texture. It has no columns unless the version's heads read them."""
    measures: NDArray[np.float64]
    """A column for each of MEASURES, with NaN where one was not taken."""
    answers: Marks
    """A column for each class. For an image that the version trained on, they are its labels."""
    unknown: Marks
    families: Indices
    patches: Patches | None = None
    """The last block's vector for each place in each image, if the version's graph gives those."""

    def __len__(self) -> int:
        return len(self.families)

    def only(self, rows: Indices | Marks) -> Self:
        """Without the patches, which are too bulky to copy."""
        values = (getattr(self, field.name)[rows] for field in fields(self) if field.name != "patches")
        return type(self)(*values)

    @cached_property
    def worth(self) -> float:
        """How many independent images these count as."""
        return effective_count(self.families.tolist())


class Directions:
    """Makes unit rows of vectors, with what all of a sample shares taken out."""

    def __init__(self, sample: Floats) -> None:
        self._centre, spread = sample.mean(axis=0, dtype=np.float32), sample.std(axis=0, dtype=np.float32)
        self._spread = np.maximum(spread, 0.05 * spread.mean() + 1e-9)

    def __call__(self, vectors: Floats) -> Floats:
        rows = (vectors - self._centre) / self._spread
        return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-9), np.float32)
