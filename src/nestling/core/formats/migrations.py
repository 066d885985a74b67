"""Bringing a document of any format up to the newest.

A document's class, or the class of a table's rows, lists its migrations in order:

    class Run(Document):
        MIGRATIONS = (_split_reasons,)  # From format 1 to 2.

So the newest format is one more than their number, and neither can be changed without the other.
"""

import copy
from collections.abc import Callable
from typing import Any

from nestling.core.errors import NestlingError

Fields = dict[str, Any]
Migration = Callable[[Fields], Fields]


def newest(kind: type) -> int:
    return len(getattr(kind, "MIGRATIONS", ())) + 1


def migrations_since(kind: type, stored: int) -> tuple[Migration, ...]:
    if stored > newest(kind):
        raise NestlingError(
            f"A stored {kind.__name__} has format {stored}, and this nestling reads up to {newest(kind)}. "
            "Upgrade nestling."
        )
    return tuple(getattr(kind, "MIGRATIONS", ())[max(stored, 1) - 1 :])


def migrate(kind: type, fields: Fields) -> Fields:
    """Fields without a format are being made now, so they have the newest."""
    stored = fields.get("format", newest(kind))
    if not isinstance(stored, int):
        return fields
    for migration in migrations_since(kind, stored):
        fields = migration(copy.deepcopy(fields))
    return fields | {"format": newest(kind)}
