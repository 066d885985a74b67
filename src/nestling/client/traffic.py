"""Checking a project's traffic for drift."""

from datetime import datetime

from nestling.client.following import job_status
from nestling.client.session import ProjectClient, translate_errors
from nestling.core.errors import InputError
from nestling.core.results import Result
from nestling.core.traffic.documents import DriftCheck
from nestling.core.traffic.keys import CheckKeys
from nestling.pipeline.watch import captures, checks, labels
from nestling.pipeline.watch.captures import given_labels

FEWEST = checks.FEWEST


class FindingSummary(Result):
    kind: str
    reason: str
    size: float
    """A ratio for a plain measure, and otherwise a share of the traffic."""


class LastCheck(Result):
    created: datetime
    images: int
    reasons: list[str]


class TrafficCheck(Result):
    BRIEF = ("version", "checked", "images", "drifted", "reasons", "classes", "live_accuracy")
    version: int
    checked: bool
    """False if too few images were new. They then wait for the next check."""
    images: int
    drifted: bool
    reasons: list[str]
    findings: list[FindingSummary]
    classes: dict[str, int]
    """How many images got each answer."""
    expected: dict[str, float]
    """Each answer's share of the version's held-out images."""
    measures: dict[str, float]
    unknown: int
    review: int
    examples: str | None
    """The S3 URI of one picture of the images that show the drift best."""
    live_accuracy: labels.LiveAccuracy | None
    last: LastCheck | None
    """The newest check, if this was none. The schedule may have got there first."""


class TrafficMethods(ProjectClient):
    """Monitoring the captured traffic."""

    @translate_errors
    def watch(self) -> TrafficCheck:
        """Check the traffic that has been captured since the last check for drift."""
        services = self._session.open()
        release, _ = captures.live_version(services, services.projects.require(self.name))
        with job_status(self._session, services) as waiting:
            found = checks.watch(services, self.name, waiting)
        bucket, last = services.bucket, None
        if isinstance(found, int):
            for id in checks.state_of(services, self.name).checks[-1:]:
                last = bucket.find(CheckKeys(self.name, id).result, DriftCheck)
            if not (release.capture or found or last):
                raise InputError(captures.how_to_capture(self.name))
        check = (
            found
            if isinstance(found, DriftCheck)
            else DriftCheck(id="", version=release.version, images=found)
        )
        measured = labels.live_accuracy(labels.newest(bucket, self.name), given_labels(bucket, self.name))
        return TrafficCheck(
            **check.model_dump(
                include={"version", "images", "classes", "expected", "measures", "unknown", "review"}
            ),
            checked=isinstance(found, DriftCheck),
            drifted=bool(check.findings),
            reasons=check.reasons,
            findings=[FindingSummary.from_record(each) for each in check.findings],
            examples=bucket.uri(CheckKeys(self.name, check.id).examples) if check.findings else None,
            live_accuracy=next((m for m in measured if m.version == check.version), None),
            last=LastCheck.from_record(last) if last else None,
        )
