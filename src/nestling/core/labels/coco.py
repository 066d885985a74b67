"""JSON files that are one document, not a record for each image: COCO, and a map from image to class."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, TextIO

from nestling.core.errors import InputError
from nestling.core.labels import lists
from nestling.core.labels.extras import Extras
from nestling.core.labels.fields import as_text
from nestling.core.labels.reading import Skipped
from nestling.core.labels.records import json_rows
from nestling.core.labels.references import looks_like_image
from nestling.core.labels.rows import Row, Source, quoted
from nestling.core.labels.text import require_text

_FIRST_KEY = re.compile(r'\s*\{\s*"([^"]*)"')
_COCO_PART = re.compile(r'"(info|licenses|images|annotations|categories)"\s*:\s*[\[{]')
_RECORD = re.compile(r'"(source-ref|data)"\s*:')
_SHAPES = {"bbox": "bounding boxes", "segmentation": "masks", "segments_info": "masks", "keypoints": "points"}


def document_rows(text: TextIO, source: Source) -> Iterator[Row | Skipped]:
    """A row's line is its image's place in the document, counted from 1."""
    start = text.read(4096)
    key = _FIRST_KEY.match(start)
    if key and (looks_like_image(key[1]) or (_COCO_PART.search(start) and not _RECORD.search(start))):
        start += text.read(source.limits.document_length)
        document = _document(start, source)
        if "images" in document and "annotations" in document:
            return _Coco(document, source).rows()
        if document and looks_like_image(key[1]):
            return _mapped(document, source)
    return json_rows(text, source, start)


def _document(whole: str, source: Source) -> dict[str, Any]:
    require_text(whole, 1, source)
    try:
        document: dict[str, Any] = json.JSONDecoder().raw_decode(whole.lstrip())[0]
    except (ValueError, RecursionError):
        if len(whole) <= source.limits.document_length:
            return {}
        if '"bbox"' in whole or '"segmentation"' in whole:
            raise source.wrong_task(1, "this COCO file holds bounding boxes or masks") from None
        raise InputError(
            f"{source.name} is one JSON document of over {source.limits.document_length:,} characters, which "
            "is the limit. Save it as CSV or JSON Lines, with a row for each image."
        ) from None
    return document


def _mapped(document: dict[str, Any], source: Source) -> Iterator[Row | Skipped]:
    for line, (ref, value) in enumerate(document.items(), 1):
        source.count_row()
        row = Row(line, ref, "")
        if not lists.fill(row, value, source):
            raise source.wrong_task(line, f"{quoted(ref)} has boxes or other annotations")
        yield row


class _Coco:
    def __init__(self, document: dict[str, Any], source: Source) -> None:
        self._source = source
        self._images = _objects(document["images"])
        self._names = {
            as_text(c.get("id")): as_text(c.get("name")) for c in _objects(document.get("categories"))
        }
        self._categories: dict[str, list[str]] = defaultdict(list)
        shape = None
        for annotation in _objects(document["annotations"]):
            if found := next((name for key, name in _SHAPES.items() if _is_drawn(annotation.get(key))), None):
                shape = found
            else:
                self._categories[as_text(annotation.get("image_id"))].append(
                    as_text(annotation.get("category_id"))
                )
        if shape and not self._categories:
            raise source.wrong_task(1, f"this COCO file holds {shape}")
        if shape:
            source.warn(f"Annotations with {shape} are ignored: only those of a whole image are read.")

    def rows(self) -> Iterator[Row | Skipped]:
        extras = Extras(self._source)
        self._source.note("file_name", "image")
        for line, image in enumerate(self._images, 1):
            self._source.count_row()
            numbers = self._categories.get(as_text(image.get("id")), [])
            if unknown := [number for number in numbers if self._names and number not in self._names]:
                yield Skipped(line, f"has the category {quoted(unknown[0])}, which the file does not list")
                continue
            row = Row(line, as_text(image.get("file_name")), "", "categories", free_text=not numbers)
            row.tags = tuple(self._names.get(number, number) for number in numbers) or None
            extras.fill(row, {k: as_text(v) for k, v in image.items() if k != "file_name"}, labelled=True)
            yield row
        extras.finish()


def _objects(value: object) -> list[dict[str, Any]]:
    return [part for part in value if isinstance(part, dict)] if isinstance(value, list) else []


def _is_drawn(shape: object) -> bool:
    """Some tools give a whole image's annotation an empty box, or one of zeros."""
    return any(shape) if isinstance(shape, list) else bool(shape)
