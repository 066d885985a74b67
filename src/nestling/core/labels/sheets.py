"""Tables that are not delimited text: workbooks, Parquet files, and records under a JSON document's keys."""

import io
import json
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any

from nestling.core.errors import InputError
from nestling.core.labels.columns import TableRecord, find_header
from nestling.core.labels.fields import as_text, names_a_label, split_of
from nestling.core.labels.locating import is_reference
from nestling.core.labels.reading import LabelSource, listed
from nestling.core.storage.spreadsheets import unguarded

BINARY_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods", ".parquet")


def binary_records(data: bytes, name: str, source: LabelSource) -> list[TableRecord]:
    """The rows of a workbook or a Parquet file, numbered as a spreadsheet shows them."""
    file, most = io.BytesIO(data), source.limits.table_bytes
    try:
        packed = zipfile.ZipFile(file).infolist() if data.startswith(b"PK") else []
        if max(len(data), sum(member.file_size for member in packed)) > most:
            raise ValueError(f"it holds over {most:,} bytes, which is the limit")
        file.seek(0)
        suffix = name.lower().rpartition(".")[2]
        tables = _parquet(file, source) if suffix == "parquet" else _sheets(file, merges=suffix != "ods")
    except Exception as error:  # Each library has errors of its own for a damaged file.
        raise InputError(f"{name} cannot be read ({error}). Save it again, or as CSV UTF-8.") from None
    return chosen_table(tables, source)


def _sheets(file: io.BytesIO, *, merges: bool) -> dict[str, list[TableRecord]]:
    from python_calamine import CalamineWorkbook, CellError

    book, tables = CalamineWorkbook.from_filelike(file), {}
    for sheet in (book.get_sheet_by_name(name, load_merged_cells=merges) for name in book.sheet_names):
        # An error such as #REF! keeps its text, as a blank may stand for a class.
        values = sheet.to_python(skip_empty_area=False, preserve_errors=True)
        rows = [[v.value if isinstance(v, CellError) else _cell(v) for v in row] for row in values]
        # A cell that is merged down several rows, such as a patient's, belongs to each of them.
        for (top, left), (bottom, _) in sheet.merged_cell_ranges if merges else ():
            for row in rows[top + 1 : bottom + 1]:
                row[left : left + 1] = rows[top][left : left + 1]
        tables[sheet.name] = [(line, cells) for line, cells in enumerate(rows, 1) if any(cells)]
    return tables


def _parquet(file: io.BytesIO, source: LabelSource) -> dict[str, list[TableRecord]]:
    from pyarrow import parquet  # Too large for Lambda, which is never given such a file.

    table = parquet.ParquetFile(file)
    if table.metadata.num_rows > source.limits.rows:
        raise ValueError(f"it has more than {source.limits.rows:,} rows, which is the limit")
    return {"": as_table(table.read().to_pylist(), source)}


def document_tables(document: dict[str, Any], source: LabelSource) -> dict[str, list[TableRecord]]:
    """The tables under a document's keys: lists of records, and maps from an image to its label or record."""
    tables, names = {}, document.get("classes")
    # FiftyOne gives each image the place of its class in that list.
    classes = dict(enumerate(names)) if isinstance(names, list) else {}
    for key, value in document.items():
        if isinstance(value, dict) and (names_a_label(key) or any(map(is_reference, value))):
            labels = {ref: classes.get(v, v) if isinstance(v, int) else v for ref, v in value.items()}
            value = [{"image": ref, "label": label} for ref, label in labels.items()]
        if isinstance(value, list) and value and all(isinstance(record, dict) for record in value):
            tables[key] = as_table(value, source)
        elif isinstance(value, dict) and "." not in key:
            tables |= document_tables({f"{key}.{inner}": part for inner, part in value.items()}, source)
    return tables


def as_table(records: list[dict[str, Any]], source: LabelSource) -> list[TableRecord]:
    """Records as a header and rows, each numbered by its place."""
    flat = [dict(_flattened(record)) for record in records]
    header = list(dict.fromkeys(name for record in flat for name in record))
    source.require_few_columns(1, len(header))
    return [(0, header), *((at, [r.get(name, "") for name in header]) for at, r in enumerate(flat, 1))]


def _flattened(record: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for key, value in record.items():
        if not isinstance(value, dict) or all(mark in (0, 1) for mark in value.values()):
            yield key, _cell(value)
        else:  # The label of {"label": {"type": "label", "label": "rust"}} keeps the plain name.
            yield from ((key if names_a_label(k) else f"{key}.{k}", _cell(v)) for k, v in value.items())


def _cell(value: object) -> str:
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False, default=str)
    plain = value is None or isinstance(value, str | int | float | bytes)
    return unguarded((as_text(value) if plain else str(value)).strip())


def chosen_table(tables: Mapping[str, list[TableRecord]], source: LabelSource) -> list[TableRecord]:
    """The one sheet or key that holds the records, or all of them if each is a split."""
    named = {name: rows for name, rows in tables.items() if rows and source.names("table", name)}
    usable = named or {n: rows for n, rows in tables.items() if rows and not source.names("ignore", n)}
    images = [n for n, rows in usable.items() if any(is_reference(c) for _, row in rows[:50] for c in row)]
    most = max((len(usable[name]) for name in images or usable), default=0)
    # A short sheet that names no image holds notes, or describes the classes.
    found = {n: rows for n, rows in usable.items() if n in images or split_of(n) or 2 * len(rows) > most}
    if len(found) < 2:
        return next(iter(found.values()), [])
    starts, headers = zip(*(find_header(rows[:50]) for rows in found.values()), strict=True)
    if not all(map(split_of, found)) or any(not header or header != headers[0] for header in headers):
        raise source.question(
            f"{source.name} holds several tables ({listed(found)}). Set labels.table to the right one.",
            table=max(images or found, key=lambda name: len(found[name])),
        )
    parts = zip(found.items(), starts, strict=True)
    body = ([*cells, name] for (name, rows), start in parts for _, cells in rows[start:])
    return list(enumerate([[*headers[0], "split"], *body], 1))
