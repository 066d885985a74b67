"""What the split is given, and what it reports."""

from dataclasses import dataclass
from typing import Literal

from nestling.core.dataset.splits import SplitName

FindingKind = Literal[
    "duplicate",
    "near_duplicate",
    "relative",
    "too_few_objects",
    "left_out_of_test",
    "flatters_test",
    "conflicting_labels",
    "ties_splits",
    "split_overruled",
    "split_carved",
    "unconfirmed",
    "class_too_small",
]


@dataclass(frozen=True, slots=True)
class Item:
    """One row of a run. `sha256` is the file's hash in hexadecimal, so a renamed image is the same one."""

    sha256: str
    label: str
    fingerprint: bytes
    group: str | None = None
    split: SplitName | None = None
    confirmed: bool = True
    tags: tuple[str, ...] | None = None
    """Multi-label only, sorted. `label` is then only shown."""


@dataclass(frozen=True, slots=True)
class Finding:
    """`item` and `other` are positions in the run's items."""

    item: int
    kind: FindingKind
    message: str
    other: int | None = None
