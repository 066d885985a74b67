"""The stored documents of drift checks, and of lists of images to label."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from nestling.core.dataset.splits import UNLESS_NONE, Span
from nestling.core.runs.steps import JobSpec
from nestling.core.storage.documents import Document, now
from nestling.core.tasks import TaskName

SuggestionKind = Literal["anomaly", "new", "unknown", "unsure", "random"]
# The most images that a check looks at. More would only show changes that are too small to be alarms.
WINDOW_SIZE = 1000


class StoredAnswer(BaseModel):
    """The version's answer for an image."""

    label: str
    labels: Annotated[list[str] | None, UNLESS_NONE] = None
    confidence: float
    unknown: bool
    review: bool = False
    anomaly_score: Annotated[float | None, UNLESS_NONE] = None

    @property
    def names(self) -> list[str]:
        return [self.label] if self.labels is None else self.labels


class TrafficJobSpec(JobSpec):
    """What a Watch or Suggest job is to do."""

    version: int
    run: str
    files: list[str] = Field(default_factory=list)
    """The keys of the captures to read."""
    share: float = 1
    """The share of all the callers' traffic that those files hold."""
    count: int = 0
    """How many images to suggest, or how many a check's source holds."""
    source: str | None = None
    """The folder's name or the S3 prefix that the images come from, if not the captures."""
    cached: bool = False
    """Whether the images' embeddings by the version's backbone can be kept in the cache."""


class Frame(BaseModel):
    """An image that came back from a device, in the sample that a check is to read."""

    uri: str
    name: str
    """Its path within the source."""
    digest: str
    """A file's SHA-256 or an object's ETag, by which an erasure finds the line."""


class CheckedImage(StoredAnswer):
    """An image in a check's window."""

    id: str
    """The request's, or a frame's name."""
    sha256: Annotated[str | None, UNLESS_NONE] = None
    time: datetime
    thumbnail: str
    """A JPEG, in base64."""


class DriftFinding(BaseModel):
    kind: str
    """A measure's name, `images`, `new class`, `unknown` or `class mix`."""
    reason: str
    size: float
    """A ratio for a measure, and otherwise a share of the traffic."""
    examples: list[int]
    """Indices into the check's images, the clearest example first."""


class HourlyTraffic(BaseModel):
    time: datetime
    images: float
    """An estimate of all that callers sent."""


class DriftCheck(Document):
    """The result of a Watch job, which writes it last."""

    id: str
    created: datetime = Field(default_factory=now)
    version: int
    source: Annotated[str | None, UNLESS_NONE] = None
    """The folder's name or the S3 prefix of the frames, if it is not a check of captures."""
    captured: int = 0
    """The images in the source, or in the captures that were read, of which `images` were sampled."""
    unreadable: int = 0
    """The sampled images that could not be used."""
    hours: list[HourlyTraffic] = Field(default_factory=list)
    last_request: datetime | None = None
    images: int = 0
    families: int = 0
    unknown: int = 0
    review: int = 0
    classes: dict[str, int] = Field(default_factory=dict)
    """How many images got each answer."""
    expected: dict[str, float] = Field(default_factory=dict)
    """Each answer's share of the version's held-out images."""
    measures: dict[str, float] = Field(default_factory=dict)
    """For each pixel statistic, the window's geometric mean over the reference images'."""
    findings: list[DriftFinding] = Field(default_factory=list)

    @property
    def reasons(self) -> list[str]:
        return [finding.reason for finding in self.findings]


class CaptureCursor(BaseModel):
    """Which captures have been checked."""

    through: datetime | None = None
    recent: list[str] = Field(default_factory=list)
    """The checked files from just before `through`, since a file can appear after one with a later time."""


class PendingCheck(BaseModel):
    id: str
    cursor: CaptureCursor
    """What will have been checked when it ends."""


class WatchState(Document):
    cursor: CaptureCursor = Field(default_factory=CaptureCursor)
    pending: PendingCheck | None = None
    started: datetime | None = None
    checks: list[str] = Field(default_factory=list)
    """The ids of the checks that have not expired, oldest first."""
    told: list[str] = Field(default_factory=list)
    """The version and kind of each continuing drift that the topic has been notified of.

    Those of frames start with `frames`, so that a clean check of one kind does not end the other's drift.
    """


class SuggestedImage(StoredAnswer):
    uri: str
    kind: SuggestionKind
    reason: str
    picture: Span

    @property
    def split(self) -> Literal["train", "test"]:
        """An image that was chosen for being hard would make the test figure too low."""
        return "test" if self.kind == "random" else "train"


class SuggestionList(Document):
    """The result of a Suggest job, which writes it last."""

    id: str
    created: datetime = Field(default_factory=now)
    version: int
    run: str
    task: TaskName
    classes: list[str]
    source: str | None
    """None for the captures."""
    considered: int
    labelled: int
    """Images that were passed over as labelled already, or as copies of one that is."""
    unreadable: int
    images: list[SuggestedImage]


class SuggestionLabels(Document):
    """The labels that people have given to suggested images."""

    labels: dict[str, list[str]] = Field(default_factory=dict)
    """By URI."""
