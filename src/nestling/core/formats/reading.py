"""Turning stored bytes into documents and rows."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError

from nestling.core.errors import NestlingError
from nestling.core.formats.migrations import migrations_since, newest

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
