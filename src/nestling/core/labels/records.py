"""Reads JSON label files: plain records here, and each tool's records through that tool's reader."""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from nestling.core.errors import InputError
from nestling.core.labels.classes import fill_labels, is_names
from nestling.core.labels.columns import take_path
from nestling.core.labels.exports import (
    LabelStudioReader,
    coco_rows,
    is_label_studio_task,
    is_vertex_item,
    label_studio_reference,
    vertex_row,
)
from nestling.core.labels.fields import (
    IMAGE_IDS,
    IMAGE_NAMES,
    as_text,
    fill_record,
    is_spoken_for,
    label_candidates,
    matching_names,
    names_a_label,
    normalised,
    require_no_shapes,
)
from nestling.core.labels.ground_truth import KEPT_COLUMNS, LabellingJobs, described_attributes, other_task
from nestling.core.labels.locating import is_reference, looks_like_image
from nestling.core.labels.reading import LabelSource, RawRow, Skipped, UnusableRowError, listed, quoted
from nestling.core.labels.sheets import chosen_table, document_tables
from nestling.core.labels.tables import table_rows
from nestling.core.labels.text import json_values, require_text

_LONGEST_KEPT = 2048

_FIRST_KEY = re.compile(r'\s*\{\s*"([^"]*)"')


def document_rows(text: TextIO, source: LabelSource) -> Iterator[RawRow | Skipped]:
    """The rows of a .json file: a COCO document, a map from image to labels, or records.

    In a single document, a row's line is its image's place, counted from 1.
    """
    start = text.read(4096)
    key = _FIRST_KEY.match(start)
    # JSON Lines show themselves by a second record, and may be far longer than a document.
    if key and not re.search(r"\}\s*\n\s*\{", start):
        start += text.read(source.limits.document_length)
        document = _parse_document(start, source)
        if "images" in document and "annotations" in document:
            return coco_rows(document, source)
        document = {"labels": document} if document and looks_like_image(key[1]) else document
        is_task = is_label_studio_task(document) and "annotations" in document
        is_record = is_task or any(map(is_reference, map(as_text, document.values())))
        if not is_record and (tables := document_tables(document, source)):
            return table_rows(chosen_table(tables, source), source)
    return json_rows(text, source, start)


def _parse_document(whole: str, source: LabelSource) -> dict[str, Any]:
    require_text(whole, 1, source)
    try:
        document, end = json.JSONDecoder().raw_decode(whole := whole.strip())
    except (ValueError, RecursionError):
        if len(whole) <= source.limits.document_length:
            return {}
        if '"bbox"' in whole or '"segmentation"' in whole:
            raise source.wrong_task(1, "this COCO file holds bounding boxes or masks") from None
        raise InputError(
            f"{source.name} is one JSON document of over {source.limits.document_length:,} characters, which "
            "is the limit. Save it as CSV or JSON Lines, with a row for each image."
        ) from None
    return dict(document) if end == len(whole) else {}


def json_rows(text: TextIO, source: LabelSource, start: str = "") -> Iterator[RawRow | Skipped]:
    """The rows of a file with one JSON record for each image. `start` is text already read from it."""
    records = _RecordReader(source)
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


class _RecordReader:
    """Turns each JSON record into a row, by the format that its shape belongs to.

    A row with a class-name is given at once. Any other is deferred until the file ends, since
    `"camera": "a"` is a class in a file with nothing else, and no label in a labelling job's output.
    """

    def __init__(self, source: LabelSource) -> None:
        self._source = source
        self._jobs = LabellingJobs(source)
        self._tasks = LabelStudioReader(source)
        self._deferred: list[RawRow] = []
        self._ambiguity: InputError | None = None
        self._from_jobs = False
        self._has_attribute: bool | None = None
        """Whether a record has had `labels.attribute`. None until one has been asked."""

    def read(self, line: int, record: object) -> RawRow | None:
        if not isinstance(record, dict):
            raise UnusableRowError("has no label, as it is not a JSON object")
        if is_label_studio_task(record):
            return self._tasks.row(line, record)
        if is_vertex_item(record):
            return vertex_row(line, record, self._source)
        if "images" in record and "annotations" in record:
            raise self._source.no_labels(line, "this is a COCO document. Give it a name that ends in .json.")
        attributes = described_attributes(record)
        row = self._unlabelled_row(line, record, attributes)
        self._from_jobs |= bool(attributes)
        if wanted := self._source.attribute:
            self._has_attribute = self._has_attribute or bool(matching_names(wanted, [*record, *attributes]))
            attributes = matching_names(wanted, attributes)
        if attributes:
            job_label = self._jobs.label_of(line, record, attributes)
            row.label, row.attribute, row.confirmed = (
                job_label.label,
                job_label.attribute,
                job_label.confirmed,
            )
            row.tags, row.multi_label = job_label.tags, job_label.multi_label
            if job_label.name or job_label.tags is not None:
                return row
        else:
            self._read_plain(row, record)
        if max(map(len, (row.ref, row.label, row.group, row.split, row.attribute or ""))) > _LONGEST_KEPT:
            raise UnusableRowError(f"has a field of over {_LONGEST_KEPT:,} characters")
        self._deferred.append(row)
        return None

    def finish(self) -> Iterator[RawRow | Skipped]:
        self._jobs.finish()
        if self._has_attribute is False:
            keys = (name for name, role in self._source.columns.items() if role != "image")
            raise InputError(
                f"{self._source.name} has no attribute {quoted(self._source.attribute)}. "
                f"Set labels.attribute to one that it has ({listed(keys)}), or leave it empty."
            )
        if not self._from_jobs:
            self._require_one_attribute()
        while self._deferred:
            row = self._deferred.pop()
            try:
                yield self._named(row)
            except UnusableRowError as reason:
                yield Skipped(row.line, str(reason))

    def _unlabelled_row(self, line: int, record: dict[str, Any], attributes: list[str]) -> RawRow:
        source = self._source
        others = {key: as_text(value) for key, value in record.items() if not isinstance(value, dict)}
        keys = set(map(normalised, others))
        names = IMAGE_NAMES + (IMAGE_IDS if source.can_search and not attributes else ())
        if not (ref := take_path(others, names, source)):
            kind = "holds text (source), not an image" if "source" in keys else "names no image"
            raise UnusableRowError(f"{kind}: it has no source-ref")
        row = RawRow(line, label_studio_reference(ref, source) if "annotationid" in keys else ref, "")
        for name in (*attributes, *matching_names(source.attribute, others)):
            others.pop(name, None)
            source.note(name, "ignored")
        labelled = bool(attributes or source.attribute) or any(map(names_a_label, record))
        fill_record(row, others, source, labelled=labelled)
        if isinstance(kept := record.get(KEPT_COLUMNS), dict):
            row.columns = {name: as_text(cell) for name, cell in kept.items()}
        return row

    def _read_plain(self, row: RawRow, record: dict[str, Any]) -> None:
        source = self._source
        keys = matching_names(source.attribute, record) if source.attribute else self._candidates(row, record)
        flags = len(keys) > 1 and all(record[key] in (0, 1) for key in keys)
        if len(keys) > 1 and (not flags or any(map(names_a_label, keys))):
            self._ambiguity = self._ambiguity or source.ambiguous(row.line, keys)
        row.columns = {name: cell for name, cell in row.columns.items() if name not in keys}
        if flags:
            row.tags = tuple(key for key in keys if record[key])
            for key in keys:
                source.note(key, "class")
        elif len(keys) != 1:
            raise UnusableRowError("has no label")
        elif fill_labels(row, record[keys[0]], source):
            row.attribute = keys[0]
        else:
            task = other_task(record[keys[0]]) or "other annotations"
            raise source.wrong_task(row.line, f"{quoted(keys[0])} holds {task}")

    def _candidates(self, row: RawRow, record: dict[str, Any]) -> list[str]:
        require_no_shapes(record, row.line, self._source)
        # `metadata` and the like hold objects and are no labels; an object under a label's name is one.
        plain = {
            key for key, value in record.items() if is_names(value) or not isinstance(value, dict | list)
        }
        return label_candidates(
            key
            for key in record
            if self._source.columns.get(key) not in ("image", "group", "split")
            and not (is_spoken_for(key, self._source) or self._source.names("image", key))
            and (key in plain or names_a_label(key) or key == "annotations")
        )

    def _require_one_attribute(self) -> None:
        if self._ambiguity:
            raise self._ambiguity
        lines = {normalised(row.attribute or ""): row for row in reversed(self._deferred)}
        if len(lines) > 1:
            line = max(row.line for row in lines.values())
            raise self._source.ambiguous(line, sorted(row.attribute or "" for row in lines.values()))

    def _named(self, row: RawRow) -> RawRow:
        attribute = row.attribute or ""
        if self._from_jobs and not self._source.attribute and not self._jobs.has(attribute):
            if names_a_label(attribute):
                raise UnusableRowError(f"has {quoted(attribute)}, but no label from the file's labelling job")
            raise UnusableRowError("has no label")
        if attribute and not (self._from_jobs or self._source.attribute or names_a_label(attribute)):
            self._source.warn_of_guess(attribute)
        row.label = self._jobs.name_of(attribute, row.label)
        return row
