import csv
import io
import json
from contextlib import suppress
from dataclasses import replace
from unicodedata import normalize

from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from nestling.core.dataset.examples import Example
from nestling.core.errors import InputError
from nestling.core.labels.classes import PLACEHOLDERS, similar_classes
from nestling.core.labels.files import SUFFIXES
from nestling.core.labels.writing import manifest_line

seeded = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))


def names(exclude=""):
    letters = st.characters(exclude_categories=["Cc", "Cs"], exclude_characters=exclude)
    return (
        st.text(letters, min_size=1, max_size=12)
        .map(lambda name: normalize("NFC", name).strip())
        .filter(bool)
    )


def are_distinct(classes):
    """No reading gives two spellings of one name, a placeholder or a spreadsheet's error."""
    classes = list(classes)
    return not similar_classes(classes) and not any(n[0] == "#" or n.lower() in PLACEHOLDERS for n in classes)


def examples(label=None):
    one = st.builds(
        Example,
        uri=names().map("s3://bucket/{}.jpg".format),
        label=names() if label is None else label,
        line=st.just(0),
        group=st.none() | names(),
        split=st.sampled_from([None, "train", "validation", "test"]),
        confirmed=st.booleans(),
    )
    several = st.lists(one, min_size=1, max_size=6, unique_by=lambda example: example.uri)
    return several.filter(lambda found: are_distinct(example.label for example in found))


@seeded
@given(examples())
def test_written_rows_read_back_unchanged(read, written):
    written = [replace(example, line=line) for line, example in enumerate(written, 1)]
    assert read("\n".join(map(manifest_line, written))).examples == written


@seeded
@given(examples(), st.lists(st.lists(names(), max_size=3), min_size=6, max_size=6))
def test_written_tags_read_back_unchanged(read, single, tags):
    written = [replace(e, line=at + 1).with_tags(tags[at]) for at, e in enumerate(single)]
    classes = sorted({tag for example in written for tag in example.tags})
    assume(are_distinct(classes))
    reading = read("\n".join(manifest_line(example, classes=classes) for example in written))
    assert (reading.task, reading.examples) == ("multi-label", written)


@seeded
@given(
    examples(names(exclude="[{(|;,+ /&")),
    st.sampled_from(",;\t"),
    st.permutations(["image", "label", "group", "split"]),
    st.sampled_from(["\n", "\r\n", "\r\n\r\n"]),
    st.sampled_from(["", "\ufeff", "My labels\n", "\n\n"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from([str.lower, str.upper, " {} ".format]),
)
def test_a_table_reads_the_same_in_any_dialect(read, written, delimiter, columns, end, top, quoting, case):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator=end, quoting=quoting)
    writer.writerow(map(case, columns))
    writer.writerows([getattr(e, "uri" if name == "image" else name) for name in columns] for e in written)
    found = read(top + text.getvalue(), "a.csv").examples
    assert [replace(e, line=0) for e in found] == [replace(e, confirmed=True) for e in written]


WORDS = "source-ref label label-metadata x x-metadata class-name class-map type creation-date group split"
STUDIO = "data image annotations result value choices taxonomy from_name"
VALUES = st.recursive(
    st.none() | st.integers() | st.floats() | st.sampled_from(["a.jpg", "/a.jpg", "", "cat", "0001-01-01"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(f"{WORDS} {STUDIO}".split()), inner, max_size=5)
    ),
    max_leaves=10,
)
RECORDS = st.dictionaries(st.sampled_from(f"{WORDS} data annotations".split()), VALUES, max_size=4)


@seeded
@given(st.lists(RECORDS | RECORDS.map(lambda record: record | {"source-ref": "a.jpg"}), max_size=3))
def test_every_json_row_is_used_or_skipped_once(read, records):
    rows = [{"source-ref": "first.jpg", "label": "cat"}, *records]
    with suppress(InputError):
        reading = read("\n".join(map(json.dumps, rows)))
        assert sorted(row.line for row in reading.examples + reading.skipped) == list(range(1, len(rows) + 1))


PIECES = st.sampled_from(
    ['"', ",", ";", "\t", " ", "\n", "a.jpg", "/", "../", "image", "label", "1", *"[]{}:"]
)


@settings(seeded, max_examples=400)
@given(st.lists(PIECES, max_size=25).map("".join), st.sampled_from(SUFFIXES), st.sampled_from(["", "2"]))
def test_any_text_gives_s3_examples_or_a_message(read, text, suffix, attribute):
    with suppress(InputError):
        found = read(text, "a" + suffix, attribute=attribute).examples
        assert found
        assert all(example.uri.startswith("s3://bucket/") and example.labels != ("",) for example in found)
