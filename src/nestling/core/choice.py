"""The heads, and the passes through a backbone, that a run tried, and those that it kept."""

from typing import Literal

from pydantic import BaseModel, computed_field

from nestling.core.documents import Document
from nestling.core.recipes import Preference, Recipe

CHOICE_FILE = "recipe.json"

HeadName = Literal["probe", "means", "blocks", "patches"]
# From the simplest.
HEADS: dict[HeadName, str] = {
    "probe": "a linear probe on the last block",
    "means": "a head on the classes' means",
    "blocks": "a linear head on four blocks",
    "patches": "a head on each patch",
}


def in_words(heads: list[HeadName]) -> str:
    *first, last = (HEADS[head] for head in heads)
    return f"a blend of {', '.join(first)} and {last}" if first else last


class Tried(BaseModel):
    """Its scores are out of fold: each image was answered by heads that never saw its family."""

    heads: list[HeadName]
    loss: float
    accuracy: float
    balanced_accuracy: float
    mean_average_precision: float | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def name(self) -> str:
        return in_words(self.heads)


class TriedPass(Tried):
    """A pass, with the heads that it was judged by."""

    backbone: str
    size: int
    cost: float
    """Its arithmetic for an image, as a multiple of the balanced pass's."""
    kept: bool

    @property
    def recipe(self) -> Recipe:
        return Recipe(backbone=self.backbone, size=self.size)


class PassChoice(Document):
    """`passes.json`."""

    prefer: Preference
    why: str
    tried: list[TriedPass]
    images: int
    """How many of the train and validation images the scores are from."""

    @property
    def kept(self) -> Recipe:
        return next(each.recipe for each in self.tried if each.kept)


class Choice(Document):
    """`recipe.json`."""

    backbone: str
    size: int
    heads: list[HeadName]
    why: str
    tried: list[Tried]
    images: int
    """How many of the train and validation images the scores are from."""
    passes: PassChoice | None = None
    """How the backbone and size were chosen, if `model.prefer` left them open."""

    @property
    def recipe(self) -> Recipe:
        return Recipe(backbone=self.backbone, size=self.size)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def summary(self) -> str:
        words = f"The recipe is {self.recipe}, with {in_words(self.heads)}. {self.why}"
        return f"{words} {self.passes.why}" if self.passes else words
