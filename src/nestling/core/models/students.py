"""What a student learns from beside its dataset: unlabelled images, and the live student's weights."""

from typing import Annotated

from pydantic import BaseModel

from nestling.core.dataset.splits import UNLESS_NONE, Span
from nestling.core.storage.documents import Document

UNLABELLED_FILE, START_FILE = "unlabelled.jsonl", "start.json"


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
