"""The one way in for a label file, whether it is checked, run from the CLI or uploaded to S3."""

import io
from pathlib import PurePosixPath
from typing import BinaryIO

from nestling.core.errors import InputError
from nestling.core.labels.collecting import collect
from nestling.core.labels.reading import LIMITS, Limits, Reading
from nestling.core.labels.records import json_rows
from nestling.core.labels.rows import Source
from nestling.core.labels.tables import lst_rows, table_rows

_FORMATS = {
    ".manifest": json_rows,
    ".jsonl": json_rows,
    ".json": json_rows,
    ".csv": table_rows,
    ".tsv": table_rows,
    ".lst": lst_rows,
}
SUFFIXES = tuple(_FORMATS)


def read_labels(
    stream: BinaryIO, name: str, *, base: str, attribute: str = "", limits: Limits = LIMITS
) -> Reading:
    """Reads the stream once, forwards. Relative references start from `base`, a folder or an S3 prefix."""
    rows = _FORMATS.get("." + PurePosixPath(name).name.rpartition(".")[2].lower())
    if rows is None:
        raise InputError(f"{name} is not a label file. Its name must end in one of {', '.join(SUFFIXES)}.")
    source = Source(name, attribute.strip(), limits)
    text = io.TextIOWrapper(stream, encoding="utf-8-sig", errors="surrogateescape")
    try:
        return collect(rows(text, source), source, base)
    finally:
        # The stream is the caller's to close.
        text.detach()
