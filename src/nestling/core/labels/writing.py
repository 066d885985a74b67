"""Writes label files that the project's settings can read back: Ground Truth rows, and CSV."""

import json
from collections.abc import Iterable, Mapping, Sequence

from nestling.core.dataset.examples import Example
from nestling.core.labels.ground_truth import CLASSIFICATION, KEPT_COLUMNS, MULTI_LABEL
from nestling.core.settings.schema import LabelSettings
from nestling.core.storage.spreadsheets import as_csv


def manifest_line(
    example: Example,
    *,
    confidence: Mapping[str, float] | None = None,
    classes: Sequence[str] = (),
    settings: LabelSettings | None = None,
) -> str:
    """One Ground Truth row, with no line end, that reads back as the same example.

    `confidence` has each label's, by name. Give `classes` so that a tag has the same number in every row.
    With `settings`, the row has the fields that they ask for.
    """
    value: str | list[int] = example.label
    metadata: dict[str, object] = {"class-name": example.label, "type": CLASSIFICATION}
    confidences: dict[str, object] = {}
    if example.tags is not None:
        names = {(classes or example.tags).index(tag): tag for tag in example.tags}
        value, metadata = list(names), {"class-map": names, "type": MULTI_LABEL}
        if confidence is not None:
            confidences = {"confidence-map": {number: confidence[tag] for number, tag in names.items()}}
    elif confidence is not None:
        confidences = {"confidence": confidence[example.label]}
    field = label_field(settings) if settings else "label"
    row = {
        **({settings.group_column: example.group or ""} if settings and settings.group_column else {}),
        "source-ref": example.uri,
        field: value,
        f"{field}-metadata": {
            **metadata,
            "human-annotated": "yes" if example.confirmed else "no",
            **confidences,
        },
        **({"group": example.group} if example.group is not None else {}),
        "split": example.split,
        KEPT_COLUMNS: example.columns or None,
    }
    return json.dumps({key: value for key, value in row.items() if value is not None})


def label_field(settings: LabelSettings) -> str:
    return settings.attribute.strip() or "label"


def label_csv(columns: Sequence[str], rows: Iterable[Sequence[object]], settings: LabelSettings) -> bytes:
    """A CSV label file whose `label` column has the project's name for it, with any group column empty."""
    label, group = label_field(settings), [name for name in [settings.group_column] if name]
    taken = {name.casefold() for name in (label, *group)}
    names = [label if name == "label" else f"nestling-{name}" if name in taken else name for name in columns]
    return as_csv([*names, *group], ([*row, *[""] * len(group)] for row in rows))
