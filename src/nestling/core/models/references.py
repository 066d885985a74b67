"""Which training image each row of a model's `reference.npy` stands for."""

from pydantic import BaseModel

from nestling.core.dataset.splits import Span
from nestling.core.storage.documents import Document

REFERENCES_FILE = "reference.json"


class Reference(BaseModel):
    uri: str
    labels: list[str]
    thumbnail: Span


class References(Document):
    """`reference.json`."""

    images: list[Reference]
