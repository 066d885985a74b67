"""The class names of one source: checked, counted against the limit, and each held in memory once."""

import unicodedata
from collections.abc import Iterable

from nestling.core.labels.references import is_writable
from nestling.core.labels.rows import Row, Source, UnusableRowError, quoted
from nestling.core.labels.separators import find_separators, parts_of

_LONGEST_CELL = 2048


def checked_name(text: str, what: str, longest: int) -> str:
    # macOS writes é as two characters and most other software as one, and nobody can see which.
    name = unicodedata.normalize("NFC", text.strip())
    if len(name) > longest:
        raise UnusableRowError(f"the {what} is longer than {longest:,} characters")
    if not is_writable(name):
        raise UnusableRowError(f"the {what} {quoted(name)} holds a character that is not text")
    return name


class Vocabulary:
    """Whether a cell is one name or several shows only in the other cells, so cells wait to be divided."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._names: dict[str, str] = {}
        self._lists: dict[tuple[str, ...], tuple[str, ...]] = {}
        self._cells: dict[str, str] = {}
        self._first_lines: dict[str, int] = {}
        self._divided: dict[str, tuple[str, ...]] = {}
        self._separators: tuple[str, ...] | None = None
        self._origin: str | None = None
        self.trimmed: set[str] = set()

    def names(self, written: tuple[str, ...], row: Row) -> tuple[str, ...]:
        """Sorted, with no repeats and no blanks."""
        if (known := self._lists.get(written)) is None:
            self._origin = row.attribute
            known = self._lists[written] = self._admit(written, row.line)
        return known

    def cell(self, row: Row) -> str:
        if (cell := self._cells.get(row.label)) is None:
            self._origin = row.attribute
            cell = self._cells[row.label] = checked_name(row.label, "class name", _LONGEST_CELL)
            if cell and row.label != row.label.strip():
                self.trimmed.add(cell)
            self._first_lines.setdefault(cell, row.line)
            if self._separators is not None:
                self.divide(cell)
            elif len(self._cells) > self._source.limits.classes:
                self._divide_all()
        return cell

    def divide(self, cell: str) -> tuple[str, ...]:
        if self._separators is None:
            self._separators = find_separators(self._first_lines, self._source)
        if (names := self._divided.get(cell)) is None:
            names = self._admit(parts_of(cell, self._separators), self._first_lines[cell])
            self._divided[cell] = names
        return names

    def _divide_all(self) -> None:
        for cell in self._first_lines:
            try:
                self.divide(cell)
            except UnusableRowError:
                continue

    def _admit(self, written: Iterable[str], line: int) -> tuple[str, ...]:
        limits = self._source.limits
        checked = {text: checked_name(text, "class name", limits.name_length) for text in written}
        self.trimmed.update(name for text, name in checked.items() if name and text != text.strip())
        names = {self._names.setdefault(name, name) for name in checked.values() if name}
        if len(self._names) > limits.classes:
            origin = f" in {quoted(self._origin)}" if self._origin else ""
            raise self._source.error(
                line,
                f"there are more than {limits.classes:,} classes{origin}, which is the limit. "
                "Merge some or, if these are not the classes, set labels.attribute to where they are. "
                "If each is a list of tags, set labels.separator.",
            )
        return tuple(sorted(names))
