"""The journal: what a training job has to tell MLflow, kept in its output until someone sends it.

MLflow takes seconds to import and may be down, so training only ever appends to this file.
"""

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from pydantic import ConfigDict, Field, ValidationError

from nestling.core.storage.documents import Document

# Both lie in FOLDER, inside the job's output.
FOLDER = "tracking"
JOURNAL_FILE = "journal.jsonl"
CHECKPOINTS = "checkpoints"


class JournalEntry(Document):
    """Parameters, and metrics at one step and time."""

    model_config = ConfigDict(ser_json_inf_nan="constants")

    milliseconds: int = Field(default_factory=lambda: int(time.time() * 1000))
    step: int = 0
    params: dict[str, str] = Field(default_factory=dict)
    metrics: dict[str, float] = Field(default_factory=dict)


def append(path: Path, entries: Iterable[JournalEntry]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", encoding="utf-8") as file:
        file.writelines(f"{entry.model_dump_json()}\n" for entry in entries)


def read(path: Path) -> Iterator[JournalEntry]:
    for line in path.read_bytes().splitlines() if path.is_file() else ():
        with suppress(ValidationError):  # A job that was killed can leave half a line.
            yield JournalEntry.model_validate_json(line)
