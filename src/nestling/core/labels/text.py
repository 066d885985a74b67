"""Lines and JSON values from a stream, never holding more than one row's worth of text."""

import json
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any, TextIO

from nestling.core.labels.reading import LabelSource, Skipped

# The stream is decoded with surrogateescape, so that bytes that are not UTF-8 can be given a line number.
_NOT_TEXT = re.compile("[\x00\udc80-\udcff]")
_BETWEEN_VALUES = re.compile(r"[\s,]+")


def lines(text: TextIO, source: LabelSource, start: str = "") -> Iterator[str]:
    """Every line, with its line end. `start` is text already taken from the stream."""
    limit, blank = source.limits.line_length, 0
    *whole, unfinished = start.split("\n")
    taken = [*(line + "\n" for line in whole), unfinished + text.readline(limit + 1)]
    for number, line in enumerate(chain(taken, iter(lambda: text.readline(limit + 1), "")), 1):
        require_text(line, number, source)
        if len(line) - line.endswith("\n") > limit:
            raise source.too_long(number)
        # Our manifests keep each row on its source's line, so a hundred blank lines to a row are in order.
        blank += not line.strip(" \t\n,;|")
        if blank > source.limits.files + 100 * (number - blank):
            raise source.error(number, f"over {source.limits.files:,} lines are blank, which is the limit.")
        # Joining files that each begin with a byte order mark leaves marks inside.
        yield line.removeprefix("\ufeff")


def json_values(text: TextIO, source: LabelSource, start: str = "") -> Iterator[tuple[int, object] | Skipped]:
    """Each row of JSON Lines, of one array, or of a series of indented objects, with its first line."""
    start += text.read(4096)
    if re.match(r"\s*(\[\s*([{\"\]]|$)|\{[ \t]*\n)", start):
        return _json_stream(text, source, start)
    return _json_lines(lines(text, source, start), source)


def require_text(text: str, line: int, source: LabelSource) -> None:
    if (not text.isascii() or "\x00" in text) and (found := _NOT_TEXT.search(text)):
        raise source.error(
            line + text.count("\n", 0, found.start()),
            "this is not UTF-8 text. Save the file with the UTF-8 encoding (in Excel, as CSV UTF-8).",
        )


def _json_lines(rows: Iterator[str], source: LabelSource) -> Iterator[tuple[int, object] | Skipped]:
    for number, line in enumerate(rows, 1):
        if not (row := line.strip()):
            continue
        source.count_row()
        try:
            value = json.loads(row.removesuffix(","))
        except (ValueError, RecursionError) as error:
            column = f" at column {error.colno}" if isinstance(error, json.JSONDecodeError) else ""
            yield Skipped(number, f"is not valid JSON ({_cause(error)}{column})")
        else:
            yield number, value


def _cause(error: Exception) -> str:
    return getattr(error, "msg", "a value is too large or too deeply nested").removesuffix(" at")


def _json_stream(text: TextIO, source: LabelSource, window: str) -> Iterator[tuple[int, object]]:
    """Decodes values one at a time from a window on the text, as an export may be one very long line."""
    limit, decoder = source.limits.line_length, json.JSONDecoder()
    line, at, ended, in_array = 1, 0, False, False
    require_text(window, line, source)
    while at < len(window) or not ended:
        if not ended and len(window) - at <= limit:
            more = text.read(2 * limit)
            window, at, ended = window[at:] + more, 0, len(more) < 2 * limit
            require_text(window, line, source)
            continue
        if gap := _BETWEEN_VALUES.match(window, at):
            end = gap.end()
        elif window[at] == ("]" if in_array else "["):
            in_array, end = not in_array, at + 1
        else:
            source.count_row()
            try:
                value, end = decoder.raw_decode(window, at)
            except (ValueError, RecursionError) as error:
                end, cause = getattr(error, "pos", at), _cause(error)
                if not ended and (end - at >= limit or "Unterminated" in cause):
                    raise source.too_long(line) from None
                problem = f"this is not valid JSON ({cause}). Mend it, or export it again."
                raise source.error(line + window.count("\n", at, end), problem) from None
            if end - at > limit:
                raise source.too_long(line)
            yield line, value
        line, at = line + window.count("\n", at, end), end
    if in_array:
        raise source.error(line, "the file ends inside its JSON array. Export it again.")


def objects_in(value: object) -> list[dict[str, Any]]:
    """The JSON objects in an array. Any other value has none."""
    return [part for part in value if isinstance(part, dict)] if isinstance(value, list) else []
