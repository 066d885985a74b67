"""The doubted labels that a person has looked at and kept, so that later runs do not ask again."""

from datetime import datetime

from pydantic import BaseModel, Field

from nestling.core.dataset.rows import Suspect
from nestling.core.storage.documents import Document


class Kept(BaseModel):
    label: str
    time: datetime


class KeptLabels(Document):
    images: dict[str, Kept] = Field(default_factory=dict)
    """By URI."""

    def since(self, image: Suspect) -> datetime | None:
        """When it was kept. An image that has had another label since is in doubt again."""
        kept = self.images.get(image.uri)
        return kept.time if kept and kept.label == image.label else None

    def not_before(self, time: datetime, images: list[Suspect]) -> list[Suspect]:
        """Those kept later stay, so that a run's list does not shift under its reviewer."""
        return [image for image in images if (self.since(image) or time) >= time]
