"""CSV and TSV label lists, and the .lst files of SageMaker's built-in image classifier."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import TextIO

from nestling.core.labels import fields, label_studio
from nestling.core.labels.classes import joined_class
from nestling.core.labels.layout import Layout, Record, find_layout, is_reference
from nestling.core.labels.reading import Skipped
from nestling.core.labels.references import IMAGE_SUFFIXES
from nestling.core.labels.rows import Row, Source, quoted
from nestling.core.labels.text import lines

_HEAD_ROWS = 200
_LIST_CELL = re.compile(r"""\[\s*['"{].*,.*\]|\[[\d.\s]+[,\s][\d.,\s]+\]|\{"choices".*""")
_LST_ROW = re.compile(r"\d+\s+((?:-?\d+(?:\.\d*)?\s+)+)(.+)")
_SWALLOWED_ROW = re.compile(rf"(?i)\n.*({'|'.join(map(re.escape, IMAGE_SUFFIXES))}) *[,;\t|]")


def table_rows(text: TextIO, source: Source) -> Iterator[Row | Skipped]:
    rest = lines(text, source)
    first = _take(rest, source)
    records = _records(chain(first, rest), _delimiter(first), source)
    head = [record for _, record in zip(range(_HEAD_ROWS), records, strict=False)]
    if not head:
        return
    layout = find_layout(head, source)
    reader = _Table(layout, source)
    for line, cells in chain(head, records):
        if line >= layout.first_line:
            source.count_row()
            yield reader.row(line, cells)
    reader.finish()


def lst_rows(text: TextIO, source: Source) -> Iterator[Row | Skipped]:
    for line, content in enumerate(lines(text, source), 1):
        if not content.strip():
            continue
        source.count_row()
        match = _LST_ROW.fullmatch(content.strip())
        if not match:
            yield Skipped(line, "is not an index, a class number and a path, with tabs between them")
            continue
        # Tabs, where the file has them, keep a path such as `2024 05/a.jpg` whole.
        cells = content.strip().split("\t")
        numbers, ref = (cells[1:-1], cells[-1]) if len(cells) > 2 else (match[1].split(), match[2])
        numbers = [number.strip() for number in numbers if number.strip()]
        if len(numbers) > 1:
            raise source.wrong_task(line, f"one image has {len(numbers)} labels (multi-label, or boxes)")
        yield Row(line, ref, re.sub(r"\.0*$", "", "".join(numbers)))


def _take(rest: Iterator[str], source: Source) -> list[str]:
    first, size = [], 0
    for line in rest:
        first.append(line)
        size += len(line)
        if len(first) >= _HEAD_ROWS or size > source.limits.line_length:
            break
    return first


def _delimiter(first: list[str]) -> str:
    """The one that most often sets an image apart. csv.Sniffer is misled by titles and by commas in names."""

    def score(delimiter: str) -> tuple[int, int]:
        rows = [[cell.strip(' "\t\n') for cell in line.split(delimiter)] for line in first]
        rows = [cells for cells in rows if len(cells) > 1]
        images = sum(any(cell.lower().endswith(IMAGE_SUFFIXES) for cell in cells) for cells in rows)
        return images, len(rows)

    best = max("\t,;|", key=score)
    return " " if score(best)[0] == 0 < score(" ")[0] and 2 * score(best)[1] < len(first) else best


def _records(rows: Iterable[str], delimiter: str, source: Source) -> Iterator[Record]:
    """Each row that holds anything, with its first line. A quoted cell may span lines."""
    line, length = 1, 0

    def measured() -> Iterator[str]:
        nonlocal length
        for row in rows:
            length += len(row)
            if length > source.limits.line_length + 1:
                raise source.too_long(line)
            yield row

    reader = csv.reader(measured(), delimiter=delimiter, skipinitialspace=True)
    unclosed = 'a quotation mark (") is not closed, or a cell is far too long. Mend the row.'
    try:
        for cells in reader:
            if reader.line_num > line and any(map(_SWALLOWED_ROW.search, cells)):
                raise source.error(line, unclosed)
            cells = [cell.strip() for cell in cells]
            if any(cells):
                yield line, cells
            line, length = reader.line_num + 1, 0
    except csv.Error:
        raise source.error(line, unclosed) from None


class _Table:
    def __init__(self, layout: Layout, source: Source) -> None:
        self._layout = layout
        self._source = source
        self._attribute = layout.header[layout.label] if layout.header else None
        self._from_label_studio = "annotation_id" in layout.header
        self._first_lines: dict[str, int] = {}

    def row(self, line: int, cells: list[str]) -> Row | Skipped:
        layout = self._layout
        if cells == layout.header:
            return Skipped(line, "repeats the header")
        cells = cells + [""] * (layout.width - len(cells))
        ref, label = cells[layout.image], cells[layout.label]
        if ref and layout.images_have_suffixes and not is_reference(ref) and not _is_path(ref):
            return Skipped(line, f"{quoted(ref)} is not the name of an image")
        self._require_one_label(line, cells)
        if self._from_label_studio:
            ref = label_studio.reference(ref, self._source)
        extras = {name: cells[at] for name, at in layout.extras.items()}
        confirmed = fields.is_confirmed(extras.get("humanannotated"))
        return Row(
            line, ref, label, self._attribute, extras.get("group", ""), extras.get("split", ""), confirmed
        )

    def finish(self) -> None:
        if joined := joined_class(self._first_lines, "|;,"):
            found = f"{quoted(joined)} lists several classes (multi-label)"
            raise self._source.wrong_task(self._first_lines[joined], found)
        if joined := joined_class(self._first_lines, " +"):
            self._source.warn(f"{quoted(joined)} is read as one class, though its words are classes too.")

    def _require_one_label(self, line: int, cells: list[str]) -> None:
        if any(cells[self._layout.width :]):
            raise self._source.error(
                line,
                f"the row has more than the table's {self._layout.width} columns. Put quotation marks around "
                "a name that holds the separator. Giving several classes (multi-label) is the wrong task.",
            )
        label = cells[self._layout.label]
        if label not in self._first_lines and len(label) <= self._source.limits.name_length:
            if _LIST_CELL.fullmatch(label):
                raise self._source.wrong_task(line, f"{quoted(label)} is a list (multi-label, or boxes)")
            self._first_lines[label] = line


def _is_path(text: str) -> bool:
    """Tells `scans/0041` and `a.heic`, which are tried as images, from a footer such as `Total`."""
    return bool(re.search(r"\.[A-Za-z][A-Za-z0-9]{1,4}$", text) or re.fullmatch(r"[^\s#]+/\S+", text))
