"""Lines and JSON values from a stream, never holding more than one row's worth of text."""

import json
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any, TextIO

from nestling.core.labels.reading import LabelSource, Skipped

# The stream is decoded with surrogateescape, so that bytes that are not UTF-8 can be given a line number.
_NOT_TEXT = re.compile("[\x00\udc80-\udcff]")
_BETWEEN_VALUES = re.compile(r"[\s,]*")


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
        return _JsonStream(text, source, start).read()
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
            yield Skipped(number, f"is not valid JSON ({_cause(error)})")
        else:
            yield number, value


def _cause(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"{error.msg.removesuffix(' at')} at column {error.colno}"
    return "a value is too large or too deeply nested"


class _JsonStream:
    """Decodes values one at a time from a window on the text, as an export may be one very long line."""

    def __init__(self, text: TextIO, source: LabelSource, start: str) -> None:
        require_text(start, 1, source)
        self._text = text
        self._source = source
        self._window = start
        self._at = 0
        self._line = 1
        self._ended = False
        self._decoder = json.JSONDecoder()

    def read(self) -> Iterator[tuple[int, object]]:
        in_array = False
        while following := self._peek():
            if following == ("]" if in_array else "["):
                in_array = not in_array
                self._advance(self._at + 1)
            else:
                self._source.count_row()
                yield self._line, self._value()
        if in_array:
            raise self._source.error(self._line, "the file ends inside its JSON array. Export it again.")

    def _peek(self) -> str:
        while True:
            self._fill()
            gap = _BETWEEN_VALUES.match(self._window, self._at)
            if gap is None or gap.end() == self._at:
                return self._window[self._at : self._at + 1]
            self._advance(gap.end())

    def _value(self) -> object:
        limit = self._source.limits.line_length
        try:
            value, end = self._decoder.raw_decode(self._window, self._at)
        except (ValueError, RecursionError) as error:
            raise self._undecodable(error) from None
        if end - self._at > limit:
            raise self._source.too_long(self._line)
        self._advance(end)
        return value

    def _undecodable(self, error: Exception) -> Exception:
        line, cause = self._line, _cause(error)
        if isinstance(error, json.JSONDecodeError):
            cut_off = error.pos - self._at >= self._source.limits.line_length or "Unterminated" in error.msg
            if cut_off and not self._ended:
                return self._source.too_long(line)
            line += self._window.count("\n", self._at, error.pos)
            cause = error.msg.removesuffix(" at")
        return self._source.error(line, f"this is not valid JSON ({cause}). Mend it, or export it again.")

    def _advance(self, to: int) -> None:
        self._line += self._window.count("\n", self._at, to)
        self._at = to

    def _fill(self) -> None:
        limit = self._source.limits.line_length
        if not self._ended and len(self._window) - self._at <= limit:
            more = self._text.read(2 * limit)
            self._ended = len(more) < 2 * limit
            self._window, self._at = self._window[self._at :] + more, 0
            require_text(self._window, self._line, self._source)


def objects_in(value: object) -> list[dict[str, Any]]:
    """The JSON objects in an array. Any other value has none."""
    return [part for part in value if isinstance(part, dict)] if isinstance(value, list) else []
