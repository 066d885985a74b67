"""What a task decides about splitting. `nestling.analysis.splits` does the splitting."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Self

from nestling.core.dataset.splits import SPLITS, SplitName
from nestling.core.tasks import ByTask

ClassNames = tuple[str, ...]
"""The classes of one image, sorted."""

# The stratum of images that have no class. No class can have this name.
NO_CLASS = ""


class SplitRules(ABC):
    min_classes = 2
    rare_class_size = 0
    """The images of a class with fewer than this are assigned first, and the rarest class's first of all."""
    drops_images_with_class: bool
    """Whether a class that is too small takes its images with it when it is left out."""

    @abstractmethod
    def strata(self, labels: ClassNames) -> ClassNames:
        """The strata of an image with these labels. Every split gets its share of each stratum."""

    def with_normal(self, normal: str | None) -> Self:
        """The rules for a dataset that has this class of good parts, if any."""
        return self

    def is_optional(self, name: str) -> bool:
        """Whether a class is kept however few its images are. Its first go to the test split."""
        return False

    def conflict(self, first: ClassNames, second: ClassNames) -> bool:
        """Whether two copies of one image cannot both be labelled rightly."""
        return first != second

    def missing_splits(self, filled: Collection[SplitName]) -> list[SplitName]:
        """The splits that a class with images in `filled` still needs. With any, it is too small."""
        return [split for split in SPLITS if split not in filled]


SPLIT_RULES: ByTask[SplitRules] = ByTask("nestling.core.tasks.{}.split_rules", "RULES")
