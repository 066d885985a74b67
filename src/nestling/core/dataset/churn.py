"""How much a dataset has changed since a recipe was chosen on it, and whether that is much."""

from collections.abc import Mapping
from typing import Self

from pydantic import BaseModel

from nestling.core.dataset.rows import Changes

MAX_SHARE = 0.1
# A rare class can double within a small share of the dataset, and it is often what decides among the heads.
MAX_CLASS_SHARE, FEW_IMAGES = 0.25, 2


class Churn(BaseModel):
    run: str
    """The run that chose the recipe."""
    conditions: str
    """A digest of all but the dataset that the choice depended on."""
    images: int
    classes: dict[str, int]
    """The images of that run's dataset, and those of each of its classes."""
    changed: int = 0
    """How many images have been added, removed or relabelled, summed over the runs since."""

    def after(self, changes: Changes) -> Self:
        changed = self.changed + changes.added + changes.removed + changes.relabelled
        return self.model_copy(update={"changed": changed})

    def is_small(self, classes: Mapping[str, int]) -> bool:
        """`classes` counts today's images."""
        return (
            self.changed <= MAX_SHARE * self.images
            and classes.keys() == self.classes.keys()
            and all(
                abs(classes[name] - then) <= max(MAX_CLASS_SHARE * then, FEW_IMAGES)
                for name, then in self.classes.items()
            )
        )
