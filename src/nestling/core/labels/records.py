"""JSON label files: finds each record's image, and hands it to the format that its shape belongs to."""

from collections.abc import Iterator
from typing import Any, TextIO

from nestling.core.errors import InputError
from nestling.core.labels import fields, label_studio, lists, vertex
from nestling.core.labels.extras import Extras
from nestling.core.labels.fields import as_text
from nestling.core.labels.ground_truth import METADATA, Jobs, described_attributes, other_task
from nestling.core.labels.reading import Skipped
from nestling.core.labels.rows import Row, Source, UnusableRowError, listed, quoted
from nestling.core.labels.text import json_values

_MOST_KEYS_REMEMBERED = 100
_LONGEST_KEPT = 2048


def json_rows(text: TextIO, source: Source, start: str = "") -> Iterator[Row | Skipped]:
    """`start` is text already taken from the stream."""
    records = _Records(source)
    for value in json_values(text, source, start):
        if isinstance(value, Skipped):
            yield value
            continue
        try:
            if row := records.read(*value):
                yield row
        except UnusableRowError as reason:
            yield Skipped(value[0], str(reason))
    yield from records.finish()


class _Records:
    """A row with a class-name is settled at once. Any other waits until the whole file has been seen,
    since `"camera": "a"` is a class in a file with nothing else, and no label in a labelling job's output.
    """

    def __init__(self, source: Source) -> None:
        self._source = source
        self._jobs = Jobs(source)
        self._extras = Extras(source)
        self._tasks = label_studio.Tasks(source, self._extras)
        self._waiting: list[Row] = []
        self._doubt: InputError | None = None
        self._from_jobs = False
        self._keys: dict[str, None] = {}
        self._attribute_seen = False

    def read(self, line: int, record: object) -> Row | None:
        if not isinstance(record, dict):
            raise UnusableRowError("has no label, as it is not a JSON object")
        if label_studio.is_task(record):
            self._attribute_seen = True
            return self._tasks.row(line, record)
        if vertex.is_item(record):
            self._attribute_seen = True
            return vertex.row(line, record, self._source, self._extras)
        if "images" in record and "annotations" in record:
            raise self._source.no_labels(line, "this is a COCO document. Give it a name that ends in .json.")
        attributes = described_attributes(record)
        row = self._unlabelled_row(line, record, attributes)
        self._from_jobs |= bool(attributes)
        if self._source.attribute:
            attributes = self._chosen(record, attributes)
        if not attributes:
            self._read_plain(row, record)
            return None
        answer = self._jobs.answer(line, record, attributes)
        row.label, row.attribute, row.confirmed = answer.label, answer.attribute, answer.confirmed
        row.tags, row.multi_label = answer.tags, answer.multi_label
        if answer.name or answer.tags is not None:
            return row
        self._wait(row)
        return None

    def finish(self) -> Iterator[Row | Skipped]:
        self._jobs.finish()
        self._extras.finish()
        if self._source.attribute and self._keys and not self._attribute_seen:
            raise InputError(
                f"{self._source.name} has no attribute {quoted(self._source.attribute)}. "
                f"Set labels.attribute to one that it has ({listed(self._keys)}), or leave it empty."
            )
        if not self._from_jobs:
            self._require_one_attribute()
        while self._waiting:
            row = self._waiting.pop()
            try:
                yield self._named(row)
            except UnusableRowError as reason:
                yield Skipped(row.line, str(reason))

    def _unlabelled_row(self, line: int, record: dict[str, Any], attributes: list[str]) -> Row:
        keys = {fields.plain(key): key for key, value in record.items() if not isinstance(value, dict)}
        names = fields.IMAGE_NAMES + (fields.IMAGE_IDS if self._source.can_search and not attributes else ())
        key = next((keys[name] for name in names if name in keys), "")
        if not (ref := as_text(record.get(key))):
            kind = "holds text (source), not an image" if "source" in keys else "names no image"
            raise UnusableRowError(f"{kind}: it has no source-ref")
        if "annotationid" in keys:
            ref = label_studio.reference(ref, self._source)
        self._source.note(key, "image")
        row = Row(line, ref, "")
        others = {name: as_text(record[name]) for name in keys.values() if name != key}
        for name in (*attributes, *fields.matching(self._source.attribute, others)):
            others.pop(name, None)
            self._source.note(name, "ignored")
        labelled = bool(attributes or self._source.attribute) or any(map(fields.names_a_label, record))
        self._extras.fill(row, others, labelled=labelled)
        return row

    def _chosen(self, record: dict[str, Any], attributes: list[str]) -> list[str]:
        if not self._attribute_seen:
            self._attribute_seen = bool(fields.matching(self._source.attribute, [*record, *attributes]))
            if len(self._keys) < _MOST_KEYS_REMEMBERED:
                names = (key for key in record if not key.endswith(METADATA) and key != "source-ref")
                self._keys.update(dict.fromkeys(names))
        return fields.matching(self._source.attribute, attributes)

    def _read_plain(self, row: Row, record: dict[str, Any]) -> None:
        if self._source.attribute:
            candidates = fields.matching(self._source.attribute, record)
        else:
            candidates = self._candidates(row.line, record)
        if len(candidates) > 1 and all(map(_is_flag, (record[key] for key in candidates))):
            self._read_flags(row, {key: bool(record[key]) for key in candidates})
            return
        if len(candidates) > 1:
            self._doubt = self._doubt or self._source.ambiguous(row.line, candidates)
        if len(candidates) != 1:
            raise UnusableRowError("has no label")
        row.attribute = candidates[0]
        if not lists.fill(row, record[row.attribute], self._source):
            task = other_task(record[row.attribute]) or "other annotations"
            raise self._source.wrong_task(row.line, f"{quoted(row.attribute)} holds {task}")
        self._wait(row)

    def _read_flags(self, row: Row, flags: dict[str, bool]) -> None:
        if any(map(fields.names_a_label, flags)):
            self._doubt = self._doubt or self._source.ambiguous(row.line, flags)
        for key in flags:
            self._source.note(key, "class")
        row.tags = tuple(key for key, marked in flags.items() if marked)
        self._wait(row)

    def _candidates(self, line: int, record: dict[str, Any]) -> list[str]:
        if shapes := fields.shapes_in(record):
            raise self._source.wrong_task(line, shapes)
        # `metadata` and the like hold objects and are no labels; an object under a label's name is one.
        return fields.label_candidates(
            key
            for key, value in record.items()
            if self._source.columns.get(key) not in ("image", "group", "split")
            and (
                not isinstance(value, dict | list)
                or fields.names_a_label(key)
                or key == "annotations"
                or lists.is_names(value)
            )
        )

    def _wait(self, row: Row) -> None:
        if max(map(len, (row.ref, row.label, row.group, row.split, row.attribute or ""))) > _LONGEST_KEPT:
            raise UnusableRowError(f"has a field of over {_LONGEST_KEPT:,} characters")
        self._waiting.append(row)

    def _require_one_attribute(self) -> None:
        if self._doubt:
            raise self._doubt
        lines = {fields.plain(row.attribute or ""): row for row in reversed(self._waiting)}
        if len(lines) > 1:
            line = max(row.line for row in lines.values())
            raise self._source.ambiguous(line, sorted(row.attribute or "" for row in lines.values()))

    def _named(self, row: Row) -> Row:
        attribute = row.attribute or ""
        if self._from_jobs and not self._source.attribute and not self._jobs.has(attribute):
            if fields.names_a_label(attribute):
                raise UnusableRowError(f"has {quoted(attribute)}, but no label from the file's labelling job")
            raise UnusableRowError("has no label")
        if attribute and not (self._from_jobs or self._source.attribute or fields.names_a_label(attribute)):
            self._source.warn(
                f"The classes are read from {quoted(attribute)}, as nothing else could hold them."
            )
        row.label = self._jobs.name_of(attribute, row.label)
        return row


def _is_flag(value: object) -> bool:
    return isinstance(value, int | float) and value in (0, 1)
