"""What reading labels gives, and how much may be read."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from nestling.core.dataset.examples import Example
from nestling.core.dataset.splits import SPLITS, SplitName
from nestling.core.tasks import TaskName

Role = Literal["image", "class", "tag", "group", "split", "confirmed", "ignored"]


@dataclass(frozen=True, slots=True)
class Skipped:
    line: int
    reason: str


@dataclass(frozen=True, slots=True)
class PassedOver:
    """A file of a folder that gives no example. `path` starts from that folder."""

    path: str
    reason: str


@dataclass(frozen=True, slots=True)
class Reading:
    """`attribute` is where the classes came from, if that is one named place."""

    examples: list[Example]
    skipped: list[Skipped]
    warnings: list[str]
    attribute: str | None
    task: TaskName = "single-label"
    columns: dict[str, Role] = field(default_factory=dict)
    """What each column, or JSON key, was taken for."""
    files: list[str] = field(default_factory=list)
    """The label files, and maps of class names, that were read."""
    passed_over: list[PassedOver] = field(default_factory=list)
    missing: list[Example] = field(default_factory=list)
    """The examples whose local file does not exist."""

    @property
    def classes(self) -> dict[str, int]:
        """How many images have each class, or each tag."""
        return dict(sorted(Counter(name for example in self.examples for name in example.labels).items()))

    @property
    def splits(self) -> dict[SplitName, int]:
        """How many images the source itself puts in each split."""
        counts = Counter(example.split for example in self.examples)
        return {split: counts[split] for split in SPLITS if counts[split]}


@dataclass(frozen=True, slots=True)
class Limits:
    """Together these bound the reader's memory. Lengths are in characters."""

    rows: int = 1_000_000
    line_length: int = 1_000_000
    classes: int = 1_000
    name_length: int = 256
    document_length: int = 50_000_000
    files: int = 2_000_000
    unpacked_bytes: int = 100 * 10**9


LIMITS = Limits()


def task_of(example: Example) -> TaskName:
    return "single-label" if example.tags is None else "multi-label"
