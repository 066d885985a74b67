"""The exports of other labelling tools: Label Studio, Vertex AI, COCO and CVAT."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from typing import Any, TextIO
from urllib.parse import unquote
from xml.etree.ElementTree import Element, ParseError, XMLPullParser

from nestling.core.labels.columns import take_path
from nestling.core.labels.fields import IMAGE_NAMES, as_text, fill_record, matching_names, normalised
from nestling.core.labels.reading import LabelSource, RawRow, Skipped, UnusableRowError, listed, quoted
from nestling.core.labels.text import objects_in, require_text

_LOCAL_FILES = "/data/local-files/?d="
_UPLOADS = "/data/upload/"
_LABEL_STUDIO_SHAPES = {
    "rectangle": "bounding boxes",
    "polygon": "polygons",
    "ellipse": "ellipses",
    "brush": "masks",
    "bitmask": "masks",
    "keypoint": "key points",
}

_ML_USE = "aiplatform.googleapis.com/ml_use"
_VERTEX_SHAPES = {
    "boundingboxannotations": "bounding boxes",
    "maskannotation": "masks",
    "polygonannotations": "polygons",
}

_COCO_SHAPES = {
    "bbox": "bounding boxes",
    "segmentation": "masks",
    "segments_info": "masks",
    "keypoints": "points",
}

_CVAT_SHAPES = {"box", "polygon", "polyline", "points", "ellipse", "cuboid", "mask", "skeleton", "track"}


def is_label_studio_task(record: dict[str, Any]) -> bool:
    return isinstance(record.get("data"), dict) and "source-ref" not in record


def label_studio_reference(ref: str, source: LabelSource) -> str:
    """Turns a path on Label Studio's own server into a relative reference."""
    if ref.startswith(_LOCAL_FILES):
        return unquote(ref.removeprefix(_LOCAL_FILES))
    if ref.startswith(_UPLOADS):
        source.warn(
            "Images that were uploaded to Label Studio are read from upload/<project>/. Copy the upload "
            "folder from its media folder to beside this file, or set labels.images_root to the media folder."
        )
        return unquote(ref.removeprefix("/data/"))
    return ref


class LabelStudioReader:
    """Reads the tasks of Label Studio's JSON export."""

    def __init__(self, source: LabelSource) -> None:
        self._source = source
        self._controls: set[str] = set()

    def row(self, line: int, task: dict[str, Any]) -> RawRow:
        annotations = objects_in(task.get("annotations") or task.get("completions"))
        annotations = [annotation for annotation in annotations if not annotation.get("was_cancelled")]
        annotations = [each for each in annotations if each.get("ground_truth")] or annotations
        if not annotations:
            raise UnusableRowError("has no label")
        # An annotation with nothing chosen says that there is no tag, unless another has chosen some.
        answers = {self._choices(line, annotation) for annotation in annotations} - {()} or {()}
        if len(answers) > 1:
            shown = sorted(map("|".join, answers))
            raise UnusableRowError(f"has annotations with conflicting labels: {listed(shown)}")
        data = {key: as_text(value).strip() for key, value in task["data"].items()}
        filled = {normalised(key) for key, cell in data.items() if cell}
        names = tuple(name for name in ("image", *IMAGE_NAMES) if name in filled)
        ref = label_studio_reference(take_path(data, names, self._source), self._source)
        row = RawRow(line, ref, "", min(self._controls, default=None), tags=answers.pop())
        fill_record(row, data, self._source)
        return row

    def _choices(self, line: int, annotation: dict[str, Any]) -> tuple[str, ...]:
        labels, shapes, wanted = set(), [], self._source.attribute
        for result in objects_in(annotation.get("result")):
            control = as_text(result.get("from_name"))
            if wanted and not matching_names(wanted, [control]):
                continue
            # A choice about one region repeats that region's position, and says nothing of the whole image.
            if (chosen := _choices_in(result)) and len(result["value"]) == 1:
                labels.update(chosen)
                self._controls.add(control or "choice")
            elif shape := _LABEL_STUDIO_SHAPES.get(as_text(result.get("type")).removesuffix("labels")):
                shapes.append(f"{quoted(control)} holds {shape}")
        if len(self._controls) > 1:
            raise self._source.ambiguous(line, sorted(self._controls))
        if shapes and not labels:
            raise self._source.wrong_task(line, shapes[0])
        return tuple(sorted(labels))


def _choices_in(result: dict[str, Any]) -> list[str]:
    value = result.get("value")
    chosen = value.get("choices") or value.get("taxonomy") if isinstance(value, dict) else None
    if not isinstance(chosen, list):
        return []
    return ["/".join(map(as_text, path)) if isinstance(path, list) else as_text(path) for path in chosen]


def is_vertex_item(record: dict[str, Any]) -> bool:
    return "imageGcsUri" in record or "image_gcs_uri" in record


def vertex_row(line: int, record: dict[str, Any], source: LabelSource) -> RawRow:
    """Reads an item of Vertex AI's JSON Lines import and export files."""
    keys = {normalised(key): key for key in record}
    key = keys.get("classificationannotation") or keys.get("classificationannotations")
    if key is None:
        for name in _VERTEX_SHAPES.keys() & keys.keys():
            raise source.wrong_task(line, f"{keys[name]!r} holds {_VERTEX_SHAPES[name]}")
        raise UnusableRowError("has no label")
    annotations = objects_in(record[key]) or objects_in([record[key]])
    tags = tuple(as_text(each.get("displayName", each.get("display_name"))) for each in annotations)
    source.note(keys["imagegcsuri"], "image")
    found = RawRow(line, as_text(record[keys["imagegcsuri"]]), "", key, tags=tags)
    labels = record.get(keys.get("dataitemresourcelabels", ""))
    others = labels.items() if isinstance(labels, dict) else ()
    fill_record(found, {"ml_use" if k == _ML_USE else k: as_text(v) for k, v in others}, source)
    return found


def coco_rows(document: dict[str, Any], source: LabelSource) -> Iterator[RawRow | Skipped]:
    """The rows of a COCO document, in which an annotation with no shape labels the whole image."""
    names = {as_text(c.get("id")): as_text(c.get("name")) for c in objects_in(document.get("categories"))}
    categories, shape = defaultdict(list), ""
    for annotation in objects_in(document["annotations"]):
        if drawn := [name for key, name in _COCO_SHAPES.items() if _is_drawn(annotation.get(key))]:
            shape = drawn[0]
        else:
            categories[as_text(annotation.get("image_id"))].append(as_text(annotation.get("category_id")))
    if shape and not categories:
        raise source.wrong_task(1, f"this COCO file holds {shape}")
    if shape:
        source.warn(f"Annotations with {shape} are ignored: only those of a whole image are read.")
    source.note("file_name", "image")
    for line, image in enumerate(objects_in(document["images"]), 1):
        source.count_row()
        numbers = categories.get(as_text(image.get("id")), [])
        if unknown := [number for number in numbers if names and number not in names]:
            yield Skipped(line, f"has the category {quoted(unknown[0])}, which the file does not list")
            continue
        row = RawRow(line, as_text(image.get("file_name")), "", "categories", free_text=not numbers)
        row.tags = tuple(names.get(number, number) for number in numbers) or None
        fill_record(row, {k: as_text(v) for k, v in image.items() if k != "file_name"}, source)
        yield row


def _is_drawn(shape: object) -> bool:
    """Whether a shape is real. Some tools give a whole image's annotation an empty box, or one of zeros."""
    return any(shape) if isinstance(shape, list) else bool(shape)


def cvat_rows(text: TextIO, source: LabelSource) -> Iterator[RawRow | Skipped]:
    """The rows of CVAT's XML export for images, in which a `tag` labels the whole image."""
    shapes, tagged = None, False
    for line, element in _cvat_elements(text, source):
        if not shapes and (drawn := [part.tag for part in (element, *element) if part.tag in _CVAT_SHAPES]):
            shapes = source.wrong_task(line, f"this CVAT file holds shapes ({drawn[0]}) and no tags")
        if element.tag != "image":
            continue
        source.count_row()
        source.note("name", "image")
        tags = tuple(tag.get("label", "") for tag in element.findall("tag"))
        row = RawRow(line, element.get("name", ""), "", "tag", tags=tags or None, free_text=not tags)
        cells = {name: cell for name, cell in element.items() if name not in ("name", "task_id")}
        for attribute in element.findall("tag/attribute"):
            name, cell = attribute.get("name", ""), attribute.text or ""
            cells[name] = f"{cells[name]}|{cell}" if name in cells else cell
        if source.attribute not in ("", "tag"):
            label = "|".join(map(cells.pop, matching_names(source.attribute, cells)))
            row = RawRow(line, row.ref, label, source.attribute, free_text=True)
        fill_record(row, cells, source)
        tagged |= bool(tags)
        yield row
    if shapes and not tagged:
        raise shapes


def _cvat_elements(text: TextIO, source: LabelSource) -> Iterator[tuple[int, Element]]:
    """Each child of the root element, with its first line. Only one is in memory at a time."""
    parser: Any = XMLPullParser(("start", "end"))
    path: list[tuple[int, Element]] = []
    line, held = 1, 0
    try:
        for piece in chain(iter(lambda: text.readline(65_536), ""), [""]):
            require_text(piece, line, source)
            if "<!DOCTYPE" in piece:  # It could define entities that expand without end.
                raise source.no_labels(line, "a CVAT export has no DOCTYPE. Remove it.")
            if piece:
                parser.feed(piece)
            else:  # The parser may hold its last elements back until it is closed.
                parser.close()
            held += len(piece)
            for event, element in parser.read_events():
                if not path and element.tag != "annotations":
                    raise source.no_labels(line, "the only XML that is read is CVAT's export for images.")
                if event == "start":
                    path.append((line, element))
                    continue
                closed = path.pop()
                if len(path) == 1:
                    yield closed
                    path[0][1].clear()
                    held = 0
            if held > source.limits.line_length:
                raise source.too_long(line)
            line += piece.endswith("\n")
    except ParseError as error:
        raise source.error(line, f"this is not valid XML ({error}). Export it again.") from None
