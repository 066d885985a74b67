"""What reading labels gives, and how much may be read."""

from collections import Counter
from dataclasses import dataclass

from nestling.core.datasets import SplitName


@dataclass(frozen=True, slots=True)
class Example:
    """One image and its class. `confirmed` is false where a model chose the class and no person agreed."""

    ref: str
    label: str
    line: int
    group: str | None = None
    split: SplitName | None = None
    confirmed: bool = True


@dataclass(frozen=True, slots=True)
class Skipped:
    line: int
    reason: str


@dataclass(frozen=True, slots=True)
class Reading:
    """`attribute` is where the classes came from, if that is one named place."""

    examples: list[Example]
    skipped: list[Skipped]
    warnings: list[str]
    attribute: str | None

    @property
    def classes(self) -> dict[str, int]:
        return dict(sorted(Counter(example.label for example in self.examples).items()))


@dataclass(frozen=True, slots=True)
class Limits:
    """Together these bound the reader's memory. Lengths are in characters."""

    rows: int = 1_000_000
    line_length: int = 1_000_000
    classes: int = 1_000
    name_length: int = 256


LIMITS = Limits()
