"""Tasks from Label Studio's JSON export, and the references that all its exports use."""

from typing import Any
from urllib.parse import unquote

from nestling.core.labels.extras import Extras
from nestling.core.labels.fields import IMAGE_NAMES, as_text, matching, plain
from nestling.core.labels.references import looks_like_image
from nestling.core.labels.rows import Row, Source, UnusableRowError, listed, quoted

_LOCAL_FILES = "/data/local-files/?d="
_UPLOADS = "/data/upload/"
_SHAPES = {
    "rectangle": "bounding boxes",
    "polygon": "polygons",
    "ellipse": "ellipses",
    "brush": "masks",
    "bitmask": "masks",
    "keypoint": "key points",
}


def is_task(record: dict[str, Any]) -> bool:
    return isinstance(record.get("data"), dict) and "source-ref" not in record


def reference(ref: str, source: Source) -> str:
    """Label Studio refers to files by its own server's paths, which become relative references."""
    if ref.startswith(_LOCAL_FILES):
        return unquote(ref.removeprefix(_LOCAL_FILES))
    if ref.startswith(_UPLOADS):
        source.warn(
            "Images that were uploaded to Label Studio are read from upload/<project>/. Copy the upload "
            "folder from its media folder to beside this file, or set labels.images_root to the media folder."
        )
        return unquote(ref.removeprefix("/data/"))
    return ref


class Tasks:
    def __init__(self, source: Source, extras: Extras) -> None:
        self._source = source
        self._extras = extras
        self._controls: set[str] = set()

    def row(self, line: int, task: dict[str, Any]) -> Row:
        annotations = _objects(task.get("annotations") or task.get("completions"))
        annotations = [annotation for annotation in annotations if not annotation.get("was_cancelled")]
        annotations = [
            annotation for annotation in annotations if annotation.get("ground_truth")
        ] or annotations
        if not annotations:
            raise UnusableRowError("has no label")
        # An annotation with nothing chosen says that there is no tag, unless another has chosen some.
        answers = {self._choices(line, annotation) for annotation in annotations} - {()} or {()}
        if len(answers) > 1:
            shown = sorted(map("|".join, answers))
            raise UnusableRowError(f"has annotations with conflicting labels: {listed(shown)}")
        data = {key: as_text(value) for key, value in task["data"].items()}
        key = _image_key(data)
        ref = reference(data.get(key, "").strip(), self._source)
        self._source.note(key, "image")
        row = Row(line, ref, "", min(self._controls, default=None), tags=answers.pop())
        self._extras.fill(row, data, labelled=True)
        return row

    def _choices(self, line: int, annotation: dict[str, Any]) -> tuple[str, ...]:
        labels = []
        for result in self._relevant(line, _objects(annotation.get("result"))):
            control = as_text(result.get("from_name")) or "choice"
            self._controls.add(control)
            if len(self._controls) > 1:
                raise self._source.ambiguous(line, sorted(self._controls))
            labels += _chosen(result)
        return tuple(sorted(set(labels)))

    def _relevant(self, line: int, results: list[dict[str, Any]]) -> list[dict[str, Any]]:
        if self._source.attribute:
            wanted = self._source.attribute
            results = [result for result in results if matching(wanted, [as_text(result.get("from_name"))])]
        # A choice about one region repeats that region's position, and says nothing of the whole image.
        choices = [result for result in results if _chosen(result) and len(result["value"]) == 1]
        for result in [] if choices else results:
            if shape := _SHAPES.get(as_text(result.get("type")).removesuffix("labels")):
                raise self._source.wrong_task(
                    line, f"{quoted(as_text(result.get('from_name')))} holds {shape}"
                )
        return choices


def _objects(value: object) -> list[dict[str, Any]]:
    return [part for part in value if isinstance(part, dict)] if isinstance(value, list) else []


def _chosen(result: dict[str, Any]) -> list[str]:
    value = result.get("value")
    chosen = value.get("choices") or value.get("taxonomy") if isinstance(value, dict) else None
    if not isinstance(chosen, list):
        return []
    return ["/".join(map(as_text, path)) if isinstance(path, list) else as_text(path) for path in chosen]


def _image_key(data: dict[str, str]) -> str:
    keys = {plain(key): key for key, value in data.items() if value}
    named = (keys[name] for name in ("image", *IMAGE_NAMES) if name in keys)
    return next(named, "") or next((key for key, value in data.items() if looks_like_image(value)), "")
