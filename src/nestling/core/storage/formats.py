"""Reads a stored document or table, and migrates it to the newest format. See docs/contributing.md.

A document's class, or the class of a table's rows, lists its migrations in order:

    class Run(Document):
        MIGRATIONS = (_split_reasons,)  # From format 1 to 2.

So the newest format is one more than their number, and neither can be changed without the other.
"""

import copy
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError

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


Model = TypeVar("Model", bound=BaseModel)
Line = TypeVar("Line")


class DamagedError(NestlingError, ValueError):
    """Something stored is not what its format says."""


class _Header(BaseModel):
    format: int


def read(kind: type[Model], data: bytes | str, where: str) -> Model:
    """A `Document` migrates as it is validated, so one that is embedded in another does too."""
    with _naming(where):
        return kind.model_validate_json(data)


def table_header(kind: type) -> bytes:
    return _Header(format=newest(kind)).model_dump_json().encode() + b"\n"


def read_table(kind: type[Line], lines: Iterator[bytes], where: str) -> Iterator[Line]:
    """The first line gives the format of every row."""
    adapter = TypeAdapter(kind)
    with _naming(where):
        migrations = migrations_since(kind, _Header.model_validate_json(next(lines, b"")).format)
        if not migrations:
            yield from map(adapter.validate_json, lines)
            return
        for fields in map(json.loads, lines):
            for migration in migrations:
                fields = migration(fields)
            yield adapter.validate_python(fields)


@contextmanager
def _naming(where: str) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        fault = error.errors()[0]
        what = ": ".join(filter(None, [".".join(map(str, fault["loc"])), fault["msg"]]))
        raise DamagedError(f"{where} is damaged ({what}). Restore an earlier version of it.") from error
