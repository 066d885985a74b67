"""A measured figure, and a share with its interval."""

import math
from typing import Literal, Self

from pydantic import BaseModel

from nestling.core import statistics


class Figure(BaseModel):
    value: float
    standard_deviation: float | Literal["NaN"] = "NaN"


class Estimate(Figure):
    """A share, with its 95% interval."""

    low: float
    high: float

    @classmethod
    def of(cls, share: float, count: float) -> Self:
        low, high = statistics.wilson_interval(share, count)
        return cls(value=share, standard_deviation=math.sqrt(share * (1 - share) / count), low=low, high=high)

    @property
    def trials(self) -> float:
        """The count that `of` needs to give this interval."""
        bound = self.low if self.value > 0.5 else self.high
        return statistics.Z_95**2 * bound * (1 - bound) / (self.value - bound) ** 2

    def __str__(self) -> str:
        return f"{self.value:.1%} (95% interval {self.low:.1%} to {self.high:.1%})"
