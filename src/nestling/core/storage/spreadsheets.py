"""CSV files that are safe to open in a spreadsheet, and that read back unchanged."""

import csv
import io
import re
from collections.abc import Iterable

# The endpoint, which can import nothing from here, guards its CSV replies in the same way.
# A cell that only looks guarded is guarded too, so that the guard can always be taken off.
_FORMULA = re.compile(r"'*[=+\-@\t\r\n]")


def as_csv(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> bytes:
    """With a byte-order mark, without which Excel misreads other scripts."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_as_text, headings))
    writer.writerows(map(_as_text, row) for row in rows)
    return text.getvalue().encode("utf-8-sig")


def _as_text(cell: object) -> object:
    """Puts an apostrophe before a cell that a spreadsheet would run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def unguarded(cell: str) -> str:
    """A cell without the apostrophe that keeps a spreadsheet from running it."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
