"""The base of what users are given: one model is a Python result, a command's --json and the API's JSON."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from html import escape
from itertools import islice
from typing import Any, ClassVar, Self, TypeVar

from pydantic import BaseModel, ConfigDict, SerializerFunctionWrapHandler, model_serializer

from nestling.core.errors import NestlingError

_ROWS = 50


class Result(BaseModel):
    """A frozen snapshot, which prints well in a notebook.

    Its JSON leaves out the fields that were not given, and those declared with `exclude=True`.
    """

    # A stack of a newer nestling may say more than is declared here.
    model_config = ConfigDict(frozen=True, extra="allow", from_attributes=True)

    BRIEF: ClassVar[tuple[str, ...]] = ()
    """The fields that are printed, if not all of them are."""

    @classmethod
    def from_record(cls, record: object, **given: Any) -> Self:
        """Take each field that is not `given` from the record's attribute of the same name, if it has one."""
        shared = {name: getattr(record, name) for name in cls.model_fields if hasattr(record, name)}
        return cls.model_validate(shared | given)

    def to_dict(self) -> dict[str, Any]:
        """What the command prints with --json."""
        return self.model_dump(mode="json")

    @model_serializer(mode="wrap")
    def _given_fields(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        # `exclude_unset` would also strip the defaults from the stored models that a result holds.
        return {name: value for name, value in serialize(self).items() if name in self.model_fields_set}

    def _brief(self) -> dict[str, Any]:
        names = self.BRIEF or [name for name, field in type(self).model_fields.items() if not field.exclude]
        return {name: getattr(self, name) for name in names}

    def __repr_args__(self) -> list[tuple[str, Any]]:
        return [(name, value) for name, value in self._brief().items() if value not in (None, [])]

    def __str__(self) -> str:
        return repr(self)

    def _repr_html_(self) -> str:
        return _framed(self)


class WorkResult(Result):
    """The result of something that can end badly without being an error, as a declined run does."""

    @property
    def failure(self) -> str | None:
        raise NotImplementedError

    def raise_for_status(self) -> Self:
        """Raise where the command would exit with status 1."""
        if self.failure:
            raise NestlingError(self.failure)
        return self


Listed = TypeVar("Listed", bound=Result)


class ResultList(list[Listed]):
    """A list of results, which a notebook shows as a table."""

    def to_list(self) -> list[dict[str, Any]]:
        """What the command prints with --json."""
        return [item.to_dict() for item in self]

    def _repr_html_(self) -> str:
        return _framed(self)


def _framed(value: object) -> str:
    # The classes keep a notebook from reading a name between dollar signs as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{_html(value)}</div>'


def _html(value: object) -> str:
    if isinstance(value, BaseModel):
        return _html({name: item for name, item in value.__repr_args__() if name != "format"})
    if isinstance(value, Mapping):
        rows = [_row([key], [item]) for key, item in islice(value.items(), _ROWS)]
        return f"<table>{''.join(rows)}</table>{_more(len(value))}"
    if isinstance(value, list) and value and isinstance(value[0], BaseModel):
        shown = [item._brief() if isinstance(item, Result) else dict(item) for item in value[:_ROWS]]
        columns = [name for name in shown[0] if any(row[name] is not None for row in shown)]
        rows = [_row(columns, []), *(_row([], [row[name] for name in columns]) for row in shown)]
        return f"<table>{''.join(rows)}</table>{_more(len(value))}"
    if isinstance(value, list):
        return "<br>".join(map(_html, value[:_ROWS])) + _more(len(value))
    return escape(_text(value))


def _text(value: object) -> str:
    if isinstance(value, tuple):
        return " to ".join(map(_text, value))
    if isinstance(value, float):
        return str(round(value, 4))
    if isinstance(value, datetime):
        return f"{value.astimezone():%Y-%m-%d %H:%M}"
    return "" if value is None else str(value)


def _row(headings: Sequence[object], cells: Sequence[object]) -> str:
    parts = [*(("th", heading) for heading in headings), *(("td", cell) for cell in cells)]
    inner = "".join(f'<{tag} style="text-align: left">{_html(part)}</{tag}>' for tag, part in parts)
    return f"<tr>{inner}</tr>"


def _more(count: int) -> str:
    return f"<p>and {count - _ROWS:,} more</p>" if count > _ROWS else ""
