"""CSV files that are safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable

# The endpoint, which can import nothing from here, guards its CSV replies in the same way.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def as_csv(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> bytes:
    """With a byte-order mark, without which Excel misreads other scripts."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(headings)
    writer.writerows(map(_as_text, row) for row in rows)
    return text.getvalue().encode("utf-8-sig")


def _as_text(cell: object) -> object:
    """Puts an apostrophe before a cell that a spreadsheet would run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell
