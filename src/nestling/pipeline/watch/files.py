"""A list of suggestions as files for other tools. Each comes back as a label file."""

import json
from collections.abc import Mapping, Sequence
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from nestling.core.labels.naming import label_csv, label_field
from nestling.core.settings.schema import Labels
from nestling.core.traffic.documents import SuggestedImage, SuggestionList


def to_csv(images: Sequence[SuggestedImage], copies: Mapping[str, str], settings: Labels) -> bytes:
    """`copies` has the path of each image's copy, by its URI."""

    def answer(image: SuggestedImage) -> str:
        return image.label if image.labels is None else json.dumps(image.labels, ensure_ascii=False)

    return label_csv(
        ["source-ref", "label", "human-annotated", "split", "reason", "file"],
        ([i.uri, answer(i), "no", i.split, i.reason, copies.get(i.uri, "")] for i in images),
        settings,
    )


def to_tasks(found: SuggestionList, copies: Mapping[str, str], settings: Labels) -> bytes:
    """For Label Studio, which serves the copies as local files."""
    group = {name: "" for name in [settings.group.strip()] if name}

    def task(image: SuggestedImage) -> dict[str, object]:
        address = f"/data/local-files/?d={quote(copies[image.uri])}" if image.uri in copies else image.uri
        names = {"from_name": label_field(settings), "to_name": "photo"}
        result = names | {"type": "choices", "value": {"choices": image.names}}
        return {
            "data": group | {"image": address, "split": image.split, "reason": image.reason},
            "predictions": [
                {"model_version": str(found.version), "score": image.confidence, "result": [result]}
            ],
        }

    return json.dumps(list(map(task, found.images)), indent=1, ensure_ascii=False).encode()


def to_interface(found: SuggestionList, settings: Labels) -> bytes:
    """The labelling interface that those tasks need."""
    view, choice = Element("View"), "multiple" if found.task == "multi-label" else "single"
    SubElement(view, "Image", name="photo", value="$image")
    SubElement(view, "Header", value="$reason")
    choices = SubElement(view, "Choices", name=label_field(settings), toName="photo", choice=choice)
    for name in found.classes:
        SubElement(choices, "Choice", value=name)
    indent(view)
    return f"{tostring(view, 'unicode')}\n".encode()
