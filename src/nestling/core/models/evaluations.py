"""An evaluation of one version on a labelled set of the user's own, outside any run."""

import re
from datetime import datetime
from typing import Any

from pydantic import BaseModel, Field

from nestling.core.dataset.rows import DataReport
from nestling.core.errors import InputError
from nestling.core.gate.statistics import Estimate
from nestling.core.runs.steps import JobSpec
from nestling.core.storage.documents import Document, now
from nestling.core.storage.names import project_of
from nestling.core.tasks import TaskName
from nestling.core.wording import counted, quote_names

PREFIX = "evaluations/"
# One host holds every image's embedding and probabilities in memory.
MAX_IMAGES = 100_000
ID_LENGTH = 8


class SetKeys:
    """They lie under the version's run, since a deleted version's number can be given out again."""

    def __init__(self, run: str, id: str) -> None:
        if not re.fullmatch(rf"[0-9a-f]{{{ID_LENGTH}}}", id):
            raise InputError(f"{id!r} is not an evaluation's id. Ids look like 3f9a12c4.")
        self.run, self.id = run, id
        prefix = f"{PREFIX}{project_of(run)}/{run}/{id}/"
        self.spec = f"{prefix}order.json"
        self.rows = f"{prefix}rows.jsonl.gz"
        self.scores = f"{prefix}output/evaluation.json"
        self.details = f"{prefix}output/details.json"
        self.result = f"{prefix}output/result.json"


class SetJobSpec(JobSpec):
    """What the job is told."""

    source: str
    renames: dict[str, str]
    max_bad_share: float
    report: DataReport
    """The rows that were left out before the job."""
    warnings: list[str]


class SetSubset(BaseModel):
    """The headline figure on some of the images."""

    images: int
    headline: Estimate


class SetMistake(BaseModel):
    line: int
    prediction: dict[str, Any]
    """As the version's task describes it."""
    thumbnail: str | None = None
    """A JPEG in base64, for the first few."""


class SetDetails(Document):
    """The bulky part of the findings, which a list of evaluations does not read."""

    report: DataReport
    mistakes: list[SetMistake]
    """The most confident."""


class SetResult(Document):
    """It is written last."""

    id: str
    source: str
    created: datetime = Field(default_factory=now)
    task: TaskName
    headline: Estimate
    images: int
    families: int
    mistakes: int
    trained_on: int | None
    """Images that are in the version's train or validation split. None if that is no longer known."""
    relatives: int | None
    """Other images that have a relative there."""
    unseen: SetSubset | None
    """The images that are neither, where there are both kinds."""
    lacked_classes: list[str]
    known: SetSubset | None
    """The images of the classes that the version has, where it lacks some."""
    notes: list[str]

    def warnings(self, measure: str) -> list[str]:
        return [*self._on_training(measure), *self._on_classes(measure), *self.notes]

    def _on_training(self, measure: str) -> list[str]:
        if not (self.trained_on or self.relatives):
            return []
        found = [f"{self.trained_on:,} of these {self.images:,} images"] if self.trained_on else []
        if self.relatives:
            others = "others" if found else f"of these {self.images:,} images"
            found.append(f"relatives of {self.relatives:,} {others}, such as other shots of the same object")
        rest = "That leaves nothing new to score it on."
        if self.unseen:
            rest = f"On the other {self.unseen.images:,}, {measure} is {self.unseen.headline}."
        return [f"The version trained on {', and on '.join(found)}, so the figures may flatter it. {rest}"]

    def _on_classes(self, measure: str) -> list[str]:
        if not self.lacked_classes:
            return []
        rest = (
            self.known
            and f" On the {counted(self.known.images, 'other')}, {measure} is {self.known.headline}."
        )
        return [
            f"The version cannot answer {quote_names(self.lacked_classes)}, so those images count as wrong."
            f"{rest or ''} If only the names differ, set labels.rename."
        ]
