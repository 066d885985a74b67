"""Gathers the images of one object into a family, without letting likeness swallow a class."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from nestling.core.datasets import SPLITS
from nestling.core.splits.neighbours import Floats, Indices
from nestling.core.splits.relatives import Classes, relatives


class Families:
    """Disjoint sets of images, numbered as `classes` is. A family has the number of its lowest image."""

    def __init__(self, classes: Classes) -> None:
        self._classes = classes
        self._sizes = Counter(name for names in classes for name in names)
        self._family_counts = self._sizes.copy()
        self._parents = list(range(len(classes)))
        self._members: dict[int, Counter[str]] = {}
        self._grouped: set[int] = set()

    def of(self, image: int) -> int:
        parents = self._parents
        while parents[image] != image:
            parents[image] = image = parents[parents[image]]
        return image

    def tie(self, images: Sequence[int], *, grouped: bool) -> None:
        """Makes one family of images that are known to belong together."""
        for image in images[1:]:
            self.join(images[0], image)
        if grouped:
            self._grouped.add(self.of(images[0]))

    def are_strangers(self, first: int, second: int) -> bool:
        """Whether their groups differ, which is a person's word that they show different objects."""
        first, second = self.of(first), self.of(second)
        return first != second and first in self._grouped and second in self._grouped

    def swallowed(self, first: int, second: int) -> str | None:
        """A class that joining their families would give over half to one, or leave too few to split."""
        ours, theirs = self._counts(self.of(first)), self._counts(self.of(second))
        for name in sorted(ours.keys() & theirs.keys()):
            if ours[name] + theirs[name] > self._sizes[name] / 2 or self._family_counts[name] <= len(SPLITS):
                return name
        return None

    def join(self, first: int, second: int) -> None:
        low, high = sorted((self.of(first), self.of(second)))
        if low != high:
            ours, theirs = self._counts(low), self._counts(high)
            self._family_counts.subtract(ours.keys() & theirs.keys())
            self._members.pop(high, None)
            self._members[low], self._parents[high] = ours + theirs, low
            if high in self._grouped:
                self._grouped.add(low)

    def _counts(self, family: int) -> Counter[str]:
        return self._members.get(family) or Counter(self._classes[family])


def families_of(vectors: Floats, classes: Classes, groups: Sequence[str | None] | None = None) -> Indices:
    """A family's number for each row of a set that is not being split."""
    families = Families(classes)
    members: dict[str, list[int]] = {}
    for image, group in enumerate(groups or ()):
        if group:
            members.setdefault(group, []).append(image)
    for images in members.values():
        families.tie(images, grouped=True)
    return _joined(families, [vectors], classes)


def has_relative(new: Floats, known: Floats, classes: Classes) -> NDArray[np.bool_]:
    """Whether each row of `new` has a relative in `known`. `classes` has those of `new`, then of `known`."""
    numbers = _joined(Families(classes), [new, known], classes)
    return np.isin(numbers[: len(new)], numbers[len(new) :])


def _joined(families: Families, parts: Sequence[Floats], classes: Classes) -> Indices:
    for first, second, _ in relatives(parts, classes):
        if not (families.are_strangers(first, second) or families.swallowed(first, second)):
            families.join(first, second)
    return np.array([families.of(image) for image in range(len(classes))], np.int64)
