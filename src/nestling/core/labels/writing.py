"""Writes examples as Ground Truth rows."""

import json

from nestling.core.labels.ground_truth import CLASSIFICATION
from nestling.core.labels.reading import Example


def manifest_line(example: Example, *, confidence: float | None = None) -> str:
    """One row, with no line end, that reads back as the same example."""
    row = {
        "source-ref": example.ref,
        "label": example.label,
        "label-metadata": {
            "class-name": example.label,
            "type": CLASSIFICATION,
            "human-annotated": "yes" if example.confirmed else "no",
            **({} if confidence is None else {"confidence": confidence}),
        },
        "group": example.group,
        "split": example.split,
    }
    return json.dumps({key: value for key, value in row.items() if value is not None})
