"""Splitting a project afresh: the record of each time that it was, which names the ledger in use."""

from datetime import datetime
from functools import partial

from pydantic import BaseModel, Field

from nestling.aws.bucket import Bucket
from nestling.core.storage.documents import Document, now
from nestling.core.storage.layout import ProjectKeys


class ResplitEvent(BaseModel):
    by: str
    time: datetime


class Resplits(Document):
    """`resplits.json`. Only a project that has been split afresh has one."""

    events: list[ResplitEvent] = Field(default_factory=list)


def split_round(bucket: Bucket, project: str) -> int:
    """How many times the project has been split afresh. Losing the record must not bring old splits back."""
    key = ProjectKeys(project).resplits
    return len((bucket.find(key, Resplits, lambda: bucket.last_sound(key, Resplits)) or Resplits()).events)


def has_splits(bucket: Bucket, project: str) -> bool:
    """Whether a run has split the project's images since it was last split afresh."""
    return bool(bucket.versions_of(ProjectKeys(project).ledger_of(split_round(bucket, project))))


def resplit(bucket: Bucket, project: str, by: str) -> None:
    """Runs that are planned from now on start an empty ledger. Those under way keep their own."""
    key, event = ProjectKeys(project).resplits, ResplitEvent(by=by, time=now())
    restore = partial(bucket.last_sound, key, Resplits)
    bucket.update(key, Resplits, lambda log: log.events.append(event), Resplits, restore)
