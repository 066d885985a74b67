"""A label that is written as a list, whether in JSON or in the text of a cell."""

import ast
import re
from functools import lru_cache
from typing import Any, TypeGuard

from nestling.core.labels.fields import as_text
from nestling.core.labels.rows import Row, Source, quoted

_QUOTED_LIST = re.compile(r"""\[\s*(['"{\[].*)?\]|\(\s*['"].*\)|\{\s*['"].*\}""", re.DOTALL)
_BARE_LIST = re.compile(r"\[([^\[\]'\"]*,[^\[\]'\"]*|[-\d.\s]+)\]")
_LONGEST = 20_000


def fill(row: Row, value: object, source: Source) -> bool:
    """Gives the row its label or its tags. False if the value is neither, such as a list of boxes."""
    written = value
    if isinstance(value, str):
        if value[:1] not in "[({" or (value := _parsed(value)) is None:
            row.label, row.free_text = str(written), True
            return True
        if not _fill(row, value, source):
            raise source.wrong_task(row.line, f"{quoted(str(written))} holds boxes or other annotations")
        return True
    return _fill(row, value, source)


def is_flat(value: object) -> TypeGuard[list[Any]]:
    return isinstance(value, list) and not any(isinstance(part, dict | list) for part in value)


def is_names(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(part, str) for part in value)


def _fill(row: Row, value: object, source: Source) -> bool:
    if isinstance(value, dict) and "choices" in value:
        value = value["choices"]
    if not isinstance(value, dict | list):
        row.label = as_text(value)
    elif isinstance(value, dict):
        if not all(isinstance(mark, int | float) and mark in (0, 1) for mark in value.values()):
            return False
        row.tags = tuple(as_text(name) for name, mark in value.items() if mark)
    elif is_flat(value):
        row.tags = tuple(map(as_text, value))
        _require_names(row, row.tags, source)
    return not isinstance(value, list) or is_flat(value)


def _require_names(row: Row, tags: tuple[str, ...], source: Source) -> None:
    numbers = all(re.fullmatch(r"-?\d+(\.\d+)?|true|false", tag) for tag in tags)
    if numbers and (len(set(tags)) < len(tags) or not all(tag.isdigit() for tag in tags)):
        raise source.error(
            row.line,
            f"the label {quoted(', '.join(tags))} is a list of flags, scores or coordinates. "
            "List the names of the image's tags, or give each tag a column of its own.",
        )


@lru_cache(maxsize=4096)
def _parsed(text: str) -> object:
    """The list that pandas, NumPy or a labelling tool wrote into a cell. None if the text is a name."""
    if bare := _BARE_LIST.fullmatch(text):
        parts = bare[1].split("," if "," in text else None)
        return [re.sub(r"(?<=\d)\.0*$", "", part.strip()) for part in parts]
    if len(text) > _LONGEST or not _QUOTED_LIST.fullmatch(text):
        return None
    try:
        # NumPy leaves the commas out, and Python would join such neighbours into one name.
        value = ast.literal_eval(re.sub(r"(?<=[^,\s\[(:])(['\"])\s+(['\"])(?=[^,\])])", r"\1,\2", text))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return [{}] if "{" in text else None
    return list(value) if isinstance(value, tuple | set) else value
