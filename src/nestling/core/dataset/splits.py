"""A run's dataset: the rows of each split, and the report on what was left out."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from nestling.core.storage.documents import Document
from nestling.core.tasks import ANOMALY, DEFAULT_TASK, TaskName
from nestling.core.wording import counted

SplitName = Literal["train", "validation", "test"]
SPLITS: tuple[SplitName, ...] = ("train", "validation", "test")
# For a field that only one task has, so that the other's records do not mention it.
UNLESS_NONE = Field(exclude_if=lambda value: value is None)


class Span(BaseModel):
    """Where one image's bytes lie in a pixel shard."""

    shard: str
    offset: int
    length: int


class DatasetRow(BaseModel):
    """One line of `<split>.jsonl`. The same line of `<split>.npy` is its embedding."""

    sha256: str
    uri: str
    label: Annotated[int | None, UNLESS_NONE] = None
    tags: Annotated[list[int] | None, UNLESS_NONE] = None
    pixels: Span
    thumbnail: Span
    family: int | None = None
    """The images of one object share this number. An image with None has no known relative."""
    confirmed: Annotated[bool, Field(exclude_if=bool)] = True
    """Whether a person gave or checked its label."""

    @property
    def numbers(self) -> Sequence[int]:
        """Those of all its classes."""
        return (self.tags or []) if self.label is None else [self.label]


class DatasetSummary(Document):
    """`dataset.json`. A row's `label`, or each of its `tags`, is an index into `classes`."""

    digest: str
    classes: list[str]
    splits: dict[SplitName, int]
    class_counts: dict[str, dict[SplitName, int]]
    backbone_key: str
    task: TaskName = DEFAULT_TASK
    pixel_range: Annotated[tuple[float, float] | None, UNLESS_NONE] = None
    """The stored pixels have been through it already. A model's card needs it, for the originals."""
    families: dict[SplitName, int] | None = None
    """How many objects each split's images show. With None, relatives were not looked for."""
    normal: Annotated[str | None, UNLESS_NONE] = None
    """The class of good parts, if the model has a detector of those."""
    unlearnt: Annotated[dict[str, int] | None, UNLESS_NONE] = None
    """How many images each defect has that a classifier leaves to its detector. No split has them."""

    @property
    def choices(self) -> list[str]:
        """The labels that a reviewer may give. A defect needs one even before the project has any."""
        return (
            list(dict.fromkeys([*self.classes, *(self.unlearnt or ()), ANOMALY]))
            if self.normal
            else self.classes
        )

    @property
    def size(self) -> int:
        return sum(self.splits.values()) + sum((self.unlearnt or {}).values())


MIN_IMAGES = 3


def too_small(counts: Mapping[str, int]) -> list[str]:
    """A message for each class that cannot have an image in train, in validation and in test."""
    return [
        f"Class {name!r} has {counted(count, 'image')} and needs at least {MIN_IMAGES}, "
        f"one for each split, so it is left out. Add {MIN_IMAGES - count} more."
        for name, count in sorted(counts.items())
        if count < MIN_IMAGES
    ]
