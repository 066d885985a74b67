"""Reads CSV and TSV tables, and the .lst files of SageMaker's built-in image classifier."""

import csv
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import TextIO

from nestling.core.labels.classes import fill_labels, is_names
from nestling.core.labels.columns import TableLayout, TableRecord, find_header, path_in
from nestling.core.labels.exports import label_studio_reference
from nestling.core.labels.fields import as_flag, fill_row, split_of
from nestling.core.labels.locating import IMAGE_SUFFIXES, is_reference, looks_like_image
from nestling.core.labels.reading import LabelSource, RawRow, Skipped, UnusableRowError, quoted
from nestling.core.labels.text import lines
from nestling.core.storage.spreadsheets import unguarded

_HEAD_ROWS = 200
_FOOTERS = ("total", "totals", "grand total", "sum")
_LST_ROW = re.compile(r"\d+\s+((?:-?\d+(?:\.\d*)?\s+)+)(.+)")
_SWALLOWED_ROW = re.compile(rf"(?i)\n.*({'|'.join(map(re.escape, IMAGE_SUFFIXES))}) *[,;\t|]")


def delimited_records(text: TextIO, source: LabelSource, start: str = "") -> Iterator[TableRecord]:
    """The cells of a delimited table, whose delimiter is found from its first lines."""
    rest = lines(text, source, start)
    first = _first_lines(rest, source)
    delimiter = _delimiter(first)
    records = _delimited_records(chain(first, rest), delimiter, source)
    head, records = _peek(records)
    return _rejoined(head, records, source) if delimiter == " " else _aligned(head, records)


def table_rows(records: Iterable[TableRecord], source: LabelSource) -> Iterator[RawRow | Skipped]:
    """The rows of a table, whose layout is found from its first records."""
    head, records = _peek(iter(records))
    if head:
        source.require_few_columns(head[0][0], max(len(cells) for _, cells in head))
        yield from _TableReader(TableLayout(head, source), source).rows(records)


def lst_rows(text: TextIO, source: LabelSource) -> Iterator[RawRow | Skipped]:
    """The rows of a .lst file, each an index, a class number or tag flags, and a path. Others are tables."""
    start = text.read(4096)
    written = [row.strip() for row in start.splitlines()]
    if any(map(looks_like_image, start.split())) and not any(map(_LST_ROW.fullmatch, written)):
        yield from table_rows(delimited_records(text, source, start), source)
        return
    for line, content in enumerate(lines(text, source, start), 1):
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
        numbers = [re.sub(r"\.0*$", "", number.strip()) for number in numbers if number.strip()]
        if len(numbers) < 2:
            yield RawRow(line, ref, "".join(numbers))
        elif {*numbers} <= {"0", "1"}:
            yield RawRow(line, ref, "", tags=tuple(str(at) for at, flag in enumerate(numbers) if flag == "1"))
        else:
            raise source.wrong_task(line, f"one image has {len(numbers)} numbers, as boxes do")


def _peek(records: Iterator[TableRecord]) -> tuple[list[TableRecord], Iterator[TableRecord]]:
    head = list(islice(records, _HEAD_ROWS))
    return head, chain(head, records)


def _first_lines(rest: Iterator[str], source: LabelSource) -> list[str]:
    first, size = [], 0
    for line in rest:
        first.append(line)
        size += len(line)
        if len(first) >= _HEAD_ROWS or size > source.limits.line_length:
            break
    return first


def _delimiter(first: list[str]) -> str:
    """The delimiter that best sets images apart. Titles and commas in names mislead csv.Sniffer."""

    def score(delimiter: str) -> tuple[int, int]:
        rows = [[cell.strip(' "\t\n') for cell in line.split(delimiter)] for line in first]
        rows = [cells for cells in rows if len(cells) > 1]
        images = sum(any(map(looks_like_image, cells)) for cells in rows)
        return images, len(rows)

    best = max("\t,;|", key=score)
    spaced = score(best)[0] == 0 < score(" ")[0] and (
        2 * score(best)[1] < len(first) or 2 * score(" ")[0] > len(first)
    )
    return " " if spaced else best


def _delimited_records(rows: Iterable[str], delimiter: str, source: LabelSource) -> Iterator[TableRecord]:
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
            cells = [unguarded(cell.strip()) for cell in cells]
            if any(cells):
                yield line, cells
            line, length = reader.line_num + 1, 0
    except csv.Error:
        raise source.error(line, unclosed) from None


class _TableReader:
    def __init__(self, layout: TableLayout, source: LabelSource) -> None:
        self._layout = layout
        self._source = source
        self._attribute = layout.names[layout.labels[0]] if layout.header and layout.form == "cell" else None
        self._from_label_studio = "annotation_id" in layout.header
        self._from_nestling = {"source-ref", "human-annotated", "file"}.issubset(layout.header)

    def rows(self, records: Iterator[TableRecord]) -> Iterable[RawRow | Skipped]:
        rows = (self._row(line, cells) for line, cells in records if line >= self._layout.first_line)
        return self._drop_false_split(list(rows)) if self._layout.split_in_doubt else rows

    def _row(self, line: int, cells: list[str]) -> RawRow | Skipped:
        self._source.count_row()
        layout = self._layout
        if cells == layout.header:
            return Skipped(line, "repeats the header", harmless=True)
        cells = cells + [""] * (len(layout.names) - len(cells))
        ref = path_in(cells, layout.image)
        no_path = layout.images_have_suffixes and not is_reference(ref) and not _is_path(ref)
        is_footer = ref.casefold().rstrip(":") in _FOOTERS or (no_path and sum(map(bool, cells)) == 1)
        if (ref and no_path) or is_footer:
            return Skipped(line, f"{quoted(ref)} is not the name of an image", harmless=is_footer)
        if self._from_label_studio:
            ref = label_studio_reference(ref, self._source)
        row = RawRow(line, ref, "", self._attribute)
        try:
            self._label(row, cells)
        except UnusableRowError as reason:
            return Skipped(line, str(reason))
        fill_row(row, layout.roles, {layout.names[at]: cells[at] for at in layout.others}, self._source)
        return row

    def _label(self, row: RawRow, cells: list[str]) -> None:
        layout = self._layout
        beyond = cells[len(layout.names) :]
        if any(beyond) and not layout.open_ended:
            raise self._source.error(
                row.line,
                f"the row has more than the table's {len(layout.names)} columns. Put quotation marks around "
                "a name that holds the separator. If the cells are tags, set labels.task to multi-label.",
            )
        if layout.form == "flags":
            row.tags = tuple(layout.names[at] for at in layout.labels if self._is_marked(at, cells[at]))
        elif layout.form == "names" or any(beyond):
            row.tags = (*(cells[at] for at in layout.labels), *beyond)
        elif not (self._from_nestling and self._fill_as_written(row, cells[layout.labels[0]])):
            fill_labels(row, cells[layout.labels[0]], self._source)

    def _fill_as_written(self, row: RawRow, cell: str) -> bool:
        """nestling writes tags as a JSON list and a class as it is, so neither needs a guess."""
        with suppress(ValueError, RecursionError):
            if is_names(names := json.loads(cell)):
                row.tags = tuple(names)
                return True
        # A person may have typed other tags over the list, or mended it badly.
        if self._source.wants_tags or cell.startswith(('["', "['")):
            return False
        row.label = cell
        return True

    def _is_marked(self, at: int, cell: str) -> bool:
        marked = as_flag(cell) if cell else False
        if marked is None:
            raise UnusableRowError(f"{quoted(self._layout.names[at])} holds {quoted(cell)}, not a 0 or a 1")
        return marked

    def _drop_false_split(self, rows: list[RawRow | Skipped]) -> list[RawRow | Skipped]:
        """Ignores a column that began with only `train` but holds other words, as one about vehicles does."""
        filled = [row for row in rows if isinstance(row, RawRow) and row.split]
        if not all(split_of(row.split) for row in filled):
            self._source.columns[self._layout.roles.split] = "ignored"
            for row in filled:
                row.split = ""
        return rows


def _is_path(text: str) -> bool:
    """Tells `scans/0041` and `a.heic`, which are tried as images, from a footer such as `Total`."""
    return bool(re.search(r"\.[A-Za-z][A-Za-z0-9]{1,4}$", text) or re.fullmatch(r"[^\s#]+/\S+", text))


def _aligned(head: list[TableRecord], records: Iterator[TableRecord]) -> Iterator[TableRecord]:
    """Gives an empty split to the rows that lack one, as any row of a Vertex AI list may start with one."""
    rows = [cells for _, cells in head]
    with_split = any(len(cells) > 2 and split_of(cells[0]) and is_reference(cells[1]) for cells in rows)
    starts = [cells[0] for cells in rows if is_reference(cells[0])]
    if not any(with_split or ref.startswith("gs://") for ref in starts) or find_header(head)[1]:
        return records
    return ((line, ["", *cells] if is_reference(cells[0]) else cells) for line, cells in records)


def _rejoined(
    head: list[TableRecord], records: Iterator[TableRecord], source: LabelSource
) -> Iterator[TableRecord]:
    """Joins the parts of a path or a class name that the spaces of a `path class` list cut apart."""
    parts = [found for _, cells in head if (found := _around_image(cells))]
    if find_header(head)[1] or not parts:
        return records
    # Numbers or splits in front are columns, and so is a class in front of a path that ends the row.
    whole_path = any(len(path) == 1 for path, _ in parts) or all(
        rest and not path[0].isdigit() and not split_of(path[0]) for path, rest in parts
    )
    counts = {len(rest) for _, rest in parts} - {0}
    whole_class = not source.attribute and (counts != {len(parts[0][1])} or counts == {1})
    whole_class |= not source.attribute and (source.wants_tags or source.settings.task == "single-label")

    def join(cells: list[str]) -> list[str]:
        if not (found := _around_image(cells)):
            return cells
        path, rest = found
        return ([" ".join(path)] if whole_path else path) + ([" ".join(rest)] if whole_class else rest)

    return ((line, join(cells)) for line, cells in records)


def _around_image(cells: list[str]) -> tuple[list[str], list[str]] | None:
    end = next((at + 1 for at, cell in enumerate(cells) if is_reference(cell)), 0)
    return (cells[:end], [cell for cell in cells[end:] if cell]) if end else None
