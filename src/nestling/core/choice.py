"""What a run tried on its one pass through the backbone, and what it kept."""

from typing import Literal

from pydantic import BaseModel, computed_field

from nestling.core.documents import Document

CHOICE_FILE = "recipe.json"

HeadName = Literal["probe", "blocks", "patches"]
# From the simplest.
HEADS: dict[HeadName, str] = {
    "probe": "a linear probe on the last block",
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


class Choice(Document):
    """`recipe.json`."""

    backbone: str
    size: int
    heads: list[HeadName]
    why: str
    tried: list[Tried]
    images: int
    """How many of the train and validation images the scores are from."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def summary(self) -> str:
        return f"The recipe is {self.backbone} at {self.size} px, with {in_words(self.heads)}. {self.why}"
