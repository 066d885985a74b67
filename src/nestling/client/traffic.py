"""Checking a project's traffic for drift."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime

from nestling.client.link import Link
from nestling.core.errors import InputError
from nestling.core.results import Result
from nestling.core.runs.steps import JobRef
from nestling.core.traffic.documents import DriftCheck
from nestling.core.traffic.keys import CheckKeys
from nestling.pipeline.services import Services
from nestling.pipeline.watch import captures, checks, labels
from nestling.pipeline.watch.captures import given_labels

FEWEST = checks.FEWEST


class Finding(Result):
    kind: str
    reason: str
    size: float
    """A ratio for a plain measure, and otherwise a share of the traffic."""


class LiveAccuracy(Result):
    version: int
    images: int
    accuracy: float
    interval: tuple[float, float]


class Earlier(Result):
    created: datetime
    images: int
    reasons: list[str]


class Traffic(Result):
    BRIEF = ("version", "checked", "images", "drifted", "reasons", "classes", "live_accuracy")
    version: int
    checked: bool
    """False if too few images were new. They then wait for the next check."""
    images: int
    drifted: bool
    reasons: list[str]
    findings: list[Finding]
    classes: dict[str, int]
    """How many images got each answer."""
    expected: dict[str, float]
    """Each answer's share of the version's held-out images."""
    measures: dict[str, float]
    unknown: int
    review: int
    examples: str | None
    """The S3 URI of one picture of the images that show the drift best."""
    live_accuracy: LiveAccuracy | None
    last: Earlier | None
    """The newest check, if this was none. The schedule may have got there first."""


def watch(link: Link, project: str) -> Traffic:
    services = link.open()
    release, _ = captures.live_version(services, services.projects.require(project))
    with following(link, services) as waiting:
        found = checks.watch(services, project, waiting)
    bucket, last = services.bucket, None
    if isinstance(found, int):
        for id in checks.state_of(services, project).checks[-1:]:
            last = bucket.find(CheckKeys(project, id).result, DriftCheck)
        if not (release.capture or found or last):
            raise InputError(captures.how_to_capture(project))
    check = (
        found if isinstance(found, DriftCheck) else DriftCheck(id="", version=release.version, images=found)
    )
    measured = labels.live_accuracy(labels.newest(bucket, project), given_labels(bucket, project))
    return Traffic(
        **check.model_dump(
            include={"version", "images", "classes", "expected", "measures", "unknown", "review"}
        ),
        checked=isinstance(found, DriftCheck),
        drifted=bool(check.findings),
        reasons=check.reasons,
        findings=[Finding(**each.model_dump(exclude={"examples"})) for each in check.findings],
        examples=bucket.uri(CheckKeys(project, check.id).examples) if check.findings else None,
        live_accuracy=next((LiveAccuracy(**dict(m)) for m in measured if m.version == check.version), None),
        last=Earlier(created=last.created, images=last.images, reasons=last.reasons) if last else None,
    )


@contextmanager
def following(link: Link, services: Services) -> Iterator[Callable[[JobRef], None]]:
    """Gives a function that shows a job's latest line."""
    with link.progress.status("Starting the job") as say:
        yield lambda job: say("".join(services.jobs.tail(job, 1)).strip()[:100] or f"Waiting for {job.name}")
