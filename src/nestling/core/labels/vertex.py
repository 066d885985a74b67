"""Items of Vertex AI's JSON Lines import and export files."""

from typing import Any

from nestling.core.labels.extras import Extras
from nestling.core.labels.fields import as_text, plain
from nestling.core.labels.rows import Row, Source, UnusableRowError

_ML_USE = "aiplatform.googleapis.com/ml_use"
_SHAPES = {
    "boundingboxannotations": "bounding boxes",
    "maskannotation": "masks",
    "polygonannotations": "polygons",
}


def is_item(record: dict[str, Any]) -> bool:
    return "imageGcsUri" in record or "image_gcs_uri" in record


def row(line: int, record: dict[str, Any], source: Source, extras: Extras) -> Row:
    keys = {plain(key): key for key in record}
    key = keys.get("classificationannotation") or keys.get("classificationannotations")
    if key is None:
        for name in _SHAPES.keys() & keys.keys():
            raise source.wrong_task(line, f"{keys[name]!r} holds {_SHAPES[name]}")
        raise UnusableRowError("has no label")
    annotations = record[key] if isinstance(record[key], list) else [record[key]]
    tags = tuple(
        as_text(annotation.get("displayName", annotation.get("display_name")))
        for annotation in annotations
        if isinstance(annotation, dict)
    )
    source.note(keys["imagegcsuri"], "image")
    found = Row(line, as_text(record[keys["imagegcsuri"]]), "", key, tags=tags)
    labels = record.get(keys.get("dataitemresourcelabels", ""))
    others = labels.items() if isinstance(labels, dict) else ()
    extras.fill(found, {"ml_use" if k == _ML_USE else k: as_text(v) for k, v in others}, labelled=True)
    return found
