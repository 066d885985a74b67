"""The base of everything that is stored as JSON."""

from datetime import UTC, datetime
from typing import Any, ClassVar

from pydantic import BaseModel, model_validator

from nestling.core.storage import formats


class Document(BaseModel):
    """A stored document. A subclass that changes its shape adds a migration, which raises its format."""

    MIGRATIONS: ClassVar[tuple[formats.Migration, ...]] = ()
    NEWEST_FORMAT: ClassVar[int] = 1
    format: int = 1

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.NEWEST_FORMAT = formats.newest(cls)

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, data: Any) -> Any:
        return formats.migrate(cls, data) if isinstance(data, dict) else data


def now() -> datetime:
    return datetime.now(UTC)
