"""A label file's other columns stay with each example, through the uploaded manifest and a run's rows."""

import io
from dataclasses import replace

from pydantic import TypeAdapter

from nestling.core.dataset.rows import Row
from nestling.core.labels.files import read_labels
from nestling.core.labels.reading import LIMITS
from nestling.core.labels.writing import manifest_line

TABLE = "image,label,supplier,width\na.jpg,ok,Acme,1\nb.jpg,ok,,2\nc.jpg,crack,Acme,3\n"


def examples(text, name="labels.csv", **limits):
    stream = io.BytesIO(text.encode())
    return read_labels(stream, name, base="s3://b/", limits=replace(LIMITS, **limits)).examples


def test_other_columns_survive_the_manifest_and_the_stored_rows():
    read = examples(TABLE)
    assert [e.columns for e in read[:2]] == [{"supplier": "Acme", "width": "1"}, {"width": "2"}]
    again = examples("\n".join(map(manifest_line, read)), "a.manifest")
    stored = TypeAdapter(Row)
    rows = [stored.validate_json(stored.dump_json(Row.of(example, "m"))) for example in again]
    assert [row.columns for row in rows] == [example.columns for example in read]


def test_a_row_with_no_other_column_stores_no_field_for_them():
    (example,) = examples("a.jpg,ok\n")
    assert b"columns" not in TypeAdapter(Row).dump_json(Row.of(example, "m"))


def test_a_column_with_too_many_values_is_dropped_whole_and_equal_cells_are_held_once():
    first, _, third = examples(TABLE, kept_values=2)
    assert first.columns == {"supplier": "Acme"}
    assert first.columns is third.columns
