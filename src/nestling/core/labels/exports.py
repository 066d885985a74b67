"""The exports of other labelling tools: Label Studio, Vertex AI, COCO and CVAT."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, TextIO
from urllib.parse import unquote
from xml.parsers import expat

from nestling.core.labels.fields import IMAGE_NAMES, as_text, fill_record, matching_names, normalised
from nestling.core.labels.locating import looks_like_image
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
        data = {key: as_text(value) for key, value in task["data"].items()}
        key = next((key for key in data if self._source.names("image", key)), "") or _image_key(data)
        ref = label_studio_reference(data.get(key, "").strip(), self._source)
        self._source.note(key, "image")
        row = RawRow(line, ref, "", min(self._controls, default=None), tags=answers.pop())
        fill_record(row, {name: cell for name, cell in data.items() if name != key}, self._source)
        return row

    def _choices(self, line: int, annotation: dict[str, Any]) -> tuple[str, ...]:
        labels = []
        for result in self._relevant(line, objects_in(annotation.get("result"))):
            control = as_text(result.get("from_name")) or "choice"
            self._controls.add(control)
            if len(self._controls) > 1:
                raise self._source.ambiguous(line, sorted(self._controls))
            labels += _choices_in(result)
        return tuple(sorted(set(labels)))

    def _relevant(self, line: int, results: list[dict[str, Any]]) -> list[dict[str, Any]]:
        if self._source.attribute:
            wanted = self._source.attribute
            results = [
                result for result in results if matching_names(wanted, [as_text(result.get("from_name"))])
            ]
        # A choice about one region repeats that region's position, and says nothing of the whole image.
        choices = [result for result in results if _choices_in(result) and len(result["value"]) == 1]
        for result in [] if choices else results:
            if shape := _LABEL_STUDIO_SHAPES.get(as_text(result.get("type")).removesuffix("labels")):
                control = as_text(result.get("from_name"))
                raise self._source.wrong_task(line, f"{quoted(control)} holds {shape}")
        return choices


def _choices_in(result: dict[str, Any]) -> list[str]:
    value = result.get("value")
    chosen = value.get("choices") or value.get("taxonomy") if isinstance(value, dict) else None
    if not isinstance(chosen, list):
        return []
    return ["/".join(map(as_text, path)) if isinstance(path, list) else as_text(path) for path in chosen]


def _image_key(data: dict[str, str]) -> str:
    keys = {normalised(key): key for key, value in data.items() if value}
    named = (keys[name] for name in ("image", *IMAGE_NAMES) if name in keys)
    return next(named, "") or next((key for key, value in data.items() if looks_like_image(value)), "")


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
    annotations = record[key] if isinstance(record[key], list) else [record[key]]
    tags = tuple(
        as_text(annotation.get("displayName", annotation.get("display_name")))
        for annotation in annotations
        if isinstance(annotation, dict)
    )
    source.note(keys["imagegcsuri"], "image")
    found = RawRow(line, as_text(record[keys["imagegcsuri"]]), "", key, tags=tags)
    labels = record.get(keys.get("dataitemresourcelabels", ""))
    others = labels.items() if isinstance(labels, dict) else ()
    fill_record(found, {"ml_use" if k == _ML_USE else k: as_text(v) for k, v in others}, source)
    return found


class CocoReader:
    """Reads a COCO document, in which an annotation with no shape labels the whole image."""

    def __init__(self, document: dict[str, Any], source: LabelSource) -> None:
        self._source = source
        self._images = objects_in(document["images"])
        self._names = {
            as_text(c.get("id")): as_text(c.get("name")) for c in objects_in(document.get("categories"))
        }
        self._categories: dict[str, list[str]] = defaultdict(list)
        shape = None
        for annotation in objects_in(document["annotations"]):
            if found := next(
                (name for key, name in _COCO_SHAPES.items() if _is_drawn(annotation.get(key))), None
            ):
                shape = found
            else:
                self._categories[as_text(annotation.get("image_id"))].append(
                    as_text(annotation.get("category_id"))
                )
        if shape and not self._categories:
            raise source.wrong_task(1, f"this COCO file holds {shape}")
        if shape:
            source.warn(f"Annotations with {shape} are ignored: only those of a whole image are read.")

    def rows(self) -> Iterator[RawRow | Skipped]:
        self._source.note("file_name", "image")
        for line, image in enumerate(self._images, 1):
            self._source.count_row()
            numbers = self._categories.get(as_text(image.get("id")), [])
            if unknown := [number for number in numbers if self._names and number not in self._names]:
                yield Skipped(line, f"has the category {quoted(unknown[0])}, which the file does not list")
                continue
            row = RawRow(line, as_text(image.get("file_name")), "", "categories", free_text=not numbers)
            row.tags = tuple(self._names.get(number, number) for number in numbers) or None
            fill_record(row, {k: as_text(v) for k, v in image.items() if k != "file_name"}, self._source)
            yield row


def _is_drawn(shape: object) -> bool:
    """Whether a shape is real. Some tools give a whole image's annotation an empty box, or one of zeros."""
    return any(shape) if isinstance(shape, list) else bool(shape)


def cvat_rows(text: TextIO, source: LabelSource) -> Iterator[RawRow | Skipped]:
    """The rows of CVAT's XML export for images, in which a `tag` labels the whole image."""
    export = _CvatReader(source)
    while piece := text.read(65_536):
        yield from export.feed(piece)
    yield from export.feed("")
    export.finish()


class _CvatReader:
    def __init__(self, source: LabelSource) -> None:
        self._source = source
        self._parser = expat.ParserCreate()
        self._parser.StartElementHandler = self._open
        self._parser.EndElementHandler = self._close
        self._parser.CharacterDataHandler = self._text
        self._parser.StartDoctypeDeclHandler = self._refuse_doctype
        self._depth = 0
        self._since_element = 0
        self._image: RawRow | None = None
        self._done: list[RawRow] = []
        self._shape: tuple[int, str] | None = None
        self._tagged = False
        self._fields: dict[str, str] = {}
        """The image's own XML attributes, and the `attribute` elements of its tags."""
        self._in_tag, self._field = False, ""

    def feed(self, piece: str) -> list[RawRow]:
        require_text(piece, self._parser.CurrentLineNumber, self._source)
        self._since_element += len(piece)
        try:
            self._parser.Parse(piece, not piece)
        except expat.ExpatError as error:
            problem = f"this is not valid XML ({expat.ErrorString(error.code)}). Export it again."
            raise self._source.error(error.lineno, problem) from None
        if self._since_element > self._source.limits.line_length:
            raise self._source.too_long(self._parser.CurrentLineNumber)
        done, self._done = self._done, []
        return done

    def finish(self) -> None:
        if self._shape and not self._tagged:
            line, name = self._shape
            raise self._source.wrong_task(line, f"this CVAT file holds shapes ({name}) and no tags")

    def _open(self, name: str, attributes: dict[str, str]) -> None:
        self._depth += 1
        line = self._parser.CurrentLineNumber
        if self._depth == 1 and name != "annotations":
            raise self._source.no_labels(line, "the only XML that is read is CVAT's export for images.")
        if self._depth == 2:
            self._since_element = 0
        if self._depth == 2 and name == "image":
            self._source.count_row()
            self._source.note("name", "image")
            self._image = RawRow(line, attributes.pop("name", ""), "", "tag", free_text=True)
            attributes.pop("task_id", None)
            self._fields = attributes
        elif self._in_tag and name == "attribute":
            self._field = attributes.get("name", "")
            self._fields[self._field] = f"{self._fields[self._field]}|" if self._field in self._fields else ""
        elif self._depth == 3 and name == "tag" and self._image:
            self._image.tags = (*(self._image.tags or ()), attributes.get("label", ""))
            self._image.free_text, self._tagged, self._in_tag = False, True, True
        elif name in _CVAT_SHAPES and (self._image or self._depth == 2):
            self._shape = self._shape or (line, name)

    def _text(self, text: str) -> None:
        if self._field:
            self._fields[self._field] += text

    def _close(self, name: str) -> None:
        self._depth -= 1
        self._in_tag, self._field = self._in_tag and name != "tag", ""
        if self._depth == 1 and self._image:
            if (wanted := self._source.attribute) not in ("", "tag"):
                found = matching_names(wanted, self._fields)
                self._image.label = "|".join(map(self._fields.pop, found))
                self._image.tags, self._image.free_text, self._image.attribute = None, True, wanted
            fill_record(self._image, self._fields, self._source)
            self._done.append(self._image)
            self._image = None

    def _refuse_doctype(self, *_: object) -> None:
        # CVAT writes none, and one could define entities that expand without end.
        raise self._source.no_labels(
            self._parser.CurrentLineNumber, "a CVAT export has no DOCTYPE. Remove it."
        )
