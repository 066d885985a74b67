"""Finds where a table's data starts, and lines up the rows that come without a fixed set of columns."""

from collections.abc import Iterator

from nestling.core.labels import fields
from nestling.core.labels.references import is_reference
from nestling.core.labels.rows import Source
from nestling.core.labels.split_names import split_of

Record = tuple[int, list[str]]


def find_header(head: list[Record]) -> tuple[int, list[str]]:
    """Where the data starts, and the header if there is one. Whatever stands above them is a title."""
    rows = [cells for _, cells in head]
    data = [at for at, cells in enumerate(rows) if any(map(is_reference, cells))]
    # A title may mention a file, but has no second cell.
    first_full = next((at for at in data if _filled(rows[at]) > 1), len(rows))
    above = [at for at in range(first_full) if at not in data]
    named = [at for at in above if any(map(fields.is_known, rows[at]))]
    if named:
        at = max(named, key=lambda at: (sum(map(fields.is_known, rows[at])), _filled(rows[at])))
        if _filled(rows[at]) > 1 or first_full == len(rows):
            return at + 1, rows[at]
    if not data:
        return 0, []
    wide = [at for at in above if at < data[0] and _filled(rows[at]) >= max(2, _filled(rows[data[0]]) - 1)]
    return (wide[-1] + 1, rows[wide[-1]]) if wide else (data[0], [])


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def aligned(head: list[Record], records: Iterator[Record]) -> Iterator[Record]:
    """In Vertex AI's lists any row may start with a split, so the others are given an empty one."""
    rows = [cells for _, cells in head]
    optional = any(cells[0].startswith("gs://") for cells in rows) or (
        any(is_reference(cells[0]) for cells in rows) and any(map(_starts_with_split, rows))
    )
    if not optional or find_header(head)[1]:
        return records
    return ((line, ["", *cells] if is_reference(cells[0]) else cells) for line, cells in records)


def rejoined(head: list[Record], records: Iterator[Record], source: Source) -> Iterator[Record]:
    """In a `path class` list, the spaces inside a path or a class name do not start a column."""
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


def _starts_with_split(cells: list[str]) -> bool:
    return len(cells) > 2 and split_of(cells[0]) is not None and is_reference(cells[1])


def _around_image(cells: list[str]) -> tuple[list[str], list[str]] | None:
    end = next((at + 1 for at, cell in enumerate(cells) if is_reference(cell)), 0)
    return (cells[:end], [cell for cell in cells[end:] if cell]) if end else None
