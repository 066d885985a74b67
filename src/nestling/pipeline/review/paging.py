"""Lists in pages. A page's `next` is the `after` that asks for the one behind it."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from nestling.core.errors import InputError
from nestling.pipeline.review.views import View

Item = TypeVar("Item")


class Paging(BaseModel):
    model_config = ConfigDict(extra="forbid")

    limit: int = Field(default=24, ge=1, le=100)
    after: str | None = Field(default=None, max_length=100)

    def forwards(self, items: Sequence[Item], show: Callable[[Sequence[Item]], list[Any]] = list) -> View:
        start = self._index(default=0)
        end = start + self.limit
        following = str(end) if end < len(items) else None
        return {"items": show(items[start:end]), "next": following, "total": len(items)}

    def backwards(self, items: Sequence[Item], show: Callable[[Sequence[Item]], list[Any]] = list) -> View:
        """Newest first. Places count from the oldest, so what is added meanwhile repeats nothing."""
        end = min(self._index(default=len(items)), len(items))
        start = max(end - self.limit, 0)
        return {
            "items": show(items[start:end][::-1]),
            "next": str(start) if start else None,
            "total": len(items),
        }

    def refusal(self) -> InputError:
        return InputError(f"after cannot be {self.after!r}. Pass the `next` of the page before.")

    def _index(self, default: int) -> int:
        if self.after is None:
            return default
        if not self.after.isdecimal():
            raise self.refusal()
        return int(self.after)
