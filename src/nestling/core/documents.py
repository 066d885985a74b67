"""The base of everything that is stored as JSON."""

from datetime import UTC, datetime
from typing import Any, ClassVar

from pydantic import BaseModel, model_validator

from nestling.core.errors import NestlingError


class Document(BaseModel):
    """A stored document. A subclass that changes its shape raises both numbers and migrates on reading."""

    NEWEST_FORMAT: ClassVar[int] = 1
    format: int = 1

    @model_validator(mode="before")
    @classmethod
    def _refuse_newer_formats(cls, data: Any) -> Any:
        stored = data.get("format") if isinstance(data, dict) else None
        if isinstance(stored, int) and stored > cls.NEWEST_FORMAT:
            raise NestlingError(
                f"A stored {cls.__name__} has format {stored}, and this nestling reads up to "
                f"{cls.NEWEST_FORMAT}. Upgrade nestling."
            )
        return data


def now() -> datetime:
    return datetime.now(UTC)
