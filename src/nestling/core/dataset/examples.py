"""The record of a labelled image, which the label readers give and every later step uses or extends."""

import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Annotated, Self, TypedDict

from pydantic import AfterValidator, Field

from nestling.core.dataset.splits import UNLESS_NONE, SplitName

_NO_COLUMNS: dict[str, str] = {}


def shared_columns(columns: Mapping[str, str]) -> dict[str, str]:
    """One dictionary for all the examples with these cells, so that a million of them cost little."""
    return _interned(tuple(columns.items())) if columns else _NO_COLUMNS


@lru_cache(maxsize=16_384)
def _interned(cells: tuple[tuple[str, str], ...]) -> dict[str, str]:
    return {sys.intern(name): sys.intern(value) for name, value in cells}


class EncodedLabels(TypedDict):
    """An image's class, or its tags, as indices into a list of classes."""

    label: int | None
    tags: list[int] | None


@dataclass(slots=True)
class Example:
    """One image and its labels. A dataclass, since a million pydantic models would not fit in a Lambda.

    An image has one class or a set of tags. Read `labels`, and change them with `relabelled` or `renamed`,
    which work for both.
    """

    uri: str
    """An S3 URI, or the absolute path of a file that has not been uploaded."""
    label: str
    """The class, or the tags joined by `|`. Two examples have the same labels if this is equal."""
    line: int
    """The line of the label file, counted from 1."""
    group: str | None = None
    split: SplitName | None = None
    confirmed: bool = True
    """False where a model chose the labels and no person agreed."""
    tags: Annotated[tuple[str, ...] | None, UNLESS_NONE] = None
    """Sorted, and possibly empty. None for an image that has one class."""
    columns: Annotated[
        dict[str, str], AfterValidator(shared_columns), Field(exclude_if=lambda cells: not cells)
    ] = field(default_factory=lambda: _NO_COLUMNS)
    """The filled cells of the label file's other columns, such as a supplier, within the readers' `Limits`.

    Examples share these dictionaries, so replace one instead of changing it.
    """

    @property
    def labels(self) -> tuple[str, ...]:
        """The tags, or the one class."""
        return (self.label,) if self.tags is None else self.tags

    def with_tags(self, tags: Iterable[str]) -> Self:
        ordered = tuple(sorted(set(tags)))
        return replace(self, label="|".join(ordered), tags=ordered)

    def relabelled(self, labels: Iterable[str]) -> Self:
        """A copy with other labels of the same kind, so an image with one class takes exactly one."""
        if self.tags is not None:
            return self.with_tags(labels)
        (label,) = labels
        return replace(self, label=label)

    def renamed(self, new_name: Callable[[str], str]) -> Self:
        labels = tuple(map(new_name, self.labels))
        return self if labels == self.labels else self.relabelled(labels)

    def encoded(self, indices: Mapping[str, int]) -> EncodedLabels:
        """The labels as a `DatasetRow` stores them. A tag with no index, being too rare, is left out."""
        if self.tags is None:
            return {"label": indices[self.label], "tags": None}
        return {"label": None, "tags": [indices[tag] for tag in self.tags if tag in indices]}
