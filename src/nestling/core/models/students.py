"""A student's training: its centre crop, how long it takes, and what it learns from beside its dataset."""

from typing import Annotated

from pydantic import BaseModel

from nestling.core.dataset.splits import UNLESS_NONE, Span
from nestling.core.models.backbones import DEFAULT_CONFIG, BackboneConfig
from nestling.core.storage.documents import Document

UNLABELLED_FILE, START_FILE = "unlabelled.jsonl", "start.json"
# The training settings that a run chooses for a student, unless a person has set them.
CHOSEN_SETTINGS = frozenset({"epochs", "patience", "unfreeze_blocks", "learning_rate", "augment"})
# A student has a patch for each square of this many pixels a side.
STRIDE = 32
# A centre crop leaves out as much as one more patch at each edge. A closer one gained little more.
CROP_MARGIN = 1
# A small dataset gets about this many augmented images in all, and a large one the fewest epochs.
VIEWS = 6500
FEWEST_EPOCHS, MOST_EPOCHS = 4, 30
# The default backbone answers at most this many blends of two images. Twice as many gained little more.
BLENDS = 3250
_MINUTES_A_VIEW, _MINUTES_A_BLEND = 0.045 / 60, 0.15 / 60
_MINUTES_TO_START = 1


class UnlabelledImage(BaseModel):
    """One line of `unlabelled.jsonl`. The line outlasts the pixels, so that an erasure can find the model."""

    sha256: str
    uri: Annotated[str | None, UNLESS_NONE] = None
    """None for a capture."""
    pixels: Span


class StudentStart(Document):
    """`start.json`: whether a student starts from the live one."""

    model: str | None = None
    """The S3 URI of the live student's artifact, if it does."""
    why: str = ""


def crop_edge(size: int) -> int:
    """How many pixels a centre crop takes off each edge of an input of this size."""
    return round(size * CROP_MARGIN / (size // STRIDE + 2 * CROP_MARGIN))


def student_epochs(images: int) -> int:
    """For this many training images, labelled or not."""
    return min(max(round(VIEWS / max(images, 1)), FEWEST_EPOCHS), MOST_EPOCHS)


def student_blends(teacher: BackboneConfig) -> int:
    """A costlier teacher answers fewer, in the same time."""
    return round(BLENDS * min(1, DEFAULT_CONFIG.gflop / teacher.gflop))


def student_minutes(images: int) -> float:
    """An estimate of the CPU time, on a recent server's core."""
    return _MINUTES_TO_START + student_epochs(images) * images * _MINUTES_A_VIEW + BLENDS * _MINUTES_A_BLEND
