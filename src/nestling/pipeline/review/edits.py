"""Edits as users see them, in Python, in --json and in the API."""

from datetime import datetime
from typing import Self

from nestling.core.dataset.edits import Edit, EditKind
from nestling.core.results import Result
from nestling.core.wording import quote_names


class EditSummary(Result):
    BRIEF = ("uri", "summary", "by", "time")
    uri: str
    kind: EditKind
    labels: list[str] | None
    """The image's class, or all its tags. None for a drop."""
    added: bool
    """Whether the image came from the labelling queue."""
    by: str
    time: datetime
    summary: str

    @classmethod
    def of(cls, edit: Edit) -> Self:
        labels = quote_names(edit.labels) or "no tags"
        summary = {"label": f"Labelled {labels}", "confirm": f"Confirmed {labels}", "drop": "Dropped"}[
            edit.kind
        ]
        given = None if edit.kind == "drop" else list(edit.labels)
        return cls.from_record(edit, labels=given, added=edit.adds, summary=summary)
