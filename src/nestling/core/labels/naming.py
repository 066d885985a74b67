"""Naming the fields of a label file that nestling writes, so that the project's settings can read it."""

from collections.abc import Iterable, Sequence

from nestling.core.settings.schema import Labels
from nestling.core.storage.spreadsheets import as_csv


def label_field(settings: Labels) -> str:
    return settings.attribute.strip() or "label"


def label_csv(columns: Sequence[str], rows: Iterable[Sequence[object]], settings: Labels) -> bytes:
    """Its `label` column takes the project's name for it, and any group column is there to be filled in."""
    label, group = label_field(settings), [name for name in [settings.group.strip()] if name]
    taken = {name.casefold() for name in (label, *group)}
    names = [label if name == "label" else f"nestling-{name}" if name in taken else name for name in columns]
    return as_csv([*names, *group], ([*row, *[""] * len(group)] for row in rows))
