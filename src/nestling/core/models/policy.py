"""What is stored about a policy: the answers that it is fitted on, and how it did."""

from typing import Annotated

from pydantic import BaseModel, Field

from nestling.core.dataset.splits import UNLESS_NONE, Span
from nestling.core.gate.statistics import Estimate
from nestling.core.settings.decision import DecisionSettings
from nestling.core.storage.documents import Document
from nestling.core.tasks import TaskName


class HeldOutImage(BaseModel):
    uri: str
    numbers: list[int]
    """The indices of its classes."""
    family: int
    weight: float
    """Where the images are a sample that favours rare classes, this undoes that."""
    thumbnail: Span


class HeldOutSet(Document):
    """`held-out.json`. Each image has a row of probabilities, with no prior correction, in `held-out.npy`."""

    task: TaskName
    classes: list[str]
    thresholds: tuple[float, ...] | None
    """The card's decision thresholds, if it has any, which hold unless costs are set."""
    power: float = 1
    """The prior correction's inverse temperature, and `offsets` its bias for each class."""
    offsets: list[float] = Field(default_factory=list)
    objects: int
    """How many the whole dataset shows."""
    images: list[HeldOutImage]
    normal: Annotated[str | None, UNLESS_NONE] = None
    """The class of good parts, if it is known."""


class PrecisionGuarantee(BaseModel):
    """The precision guarantee that the held-out answers allow, for the model or for one of its tags."""

    tag: str | None = None
    sure: float | None
    """The confidence threshold, from which no review is needed. None if the guarantee was refused."""
    objects: int
    """How many held-out objects had an answer that could count."""
    more: int | None = None
    """For a refusal, how many more labelled objects would do, if more would."""


class PolicyScores(BaseModel):
    """How a policy did on some images. A cost is the mean for an image, whether or not it is reviewed."""

    images: int
    families: int
    cost: float
    constant: list[str]
    """The answer that costs least if every image gets it: one class, or any number of tags."""
    constant_cost: float
    review: float
    """The share of images that is marked for review."""
    precision: Estimate | None
    """Of the others, if there are any."""
    broken: bool = False
    """Whether that is under the promised precision by more than chance."""


class CostComparison(BaseModel):
    """Another version's own answers at the candidate's costs, on the images whose classes it knows."""

    version: int
    images: int
    candidate: float
    other: float
    p_worse: float
    p_better: float


class PolicyReport(BaseModel):
    """`policy` in an evaluation."""

    decision: DecisionSettings
    test: PolicyScores
    dearest: float
    """What the worst mistake costs."""
    plain_cost: float
    """That of the answers which the model gives with no costs set."""
    plain: dict[str, Estimate] = {}
    """Those answers' judged figures."""
    held_out: PolicyScores | None = None
    promises: list[PrecisionGuarantee] = []
    live: CostComparison | None = None
    best: CostComparison | None = None
    """Of the versions that have been live, the one that the candidate does worst against."""
