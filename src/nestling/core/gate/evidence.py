"""What the gate knows of a candidate beyond its overall test scores."""

from pydantic import BaseModel, Field

from nestling.core.gate.statistics import Estimate


class ClassRecall(BaseModel):
    images: int
    recall: Estimate


class ClassChange(BaseModel):
    """One class's score in the candidate and in another version, on the same test images."""

    images: int
    candidate: float
    other: float
    changed: int
    """How many families got better or worse."""
    p_worse: float
    """From an exact McNemar test over families, before any correction."""


class PooledScores(BaseModel):
    """Scores on the test images together with the out-of-fold answers for the other images."""

    images: int
    judged: dict[str, Estimate]
    recalls: dict[str, ClassRecall]


class Slice(BaseModel):
    """The held-out images that have one value in one of the label file's other columns."""

    column: str
    value: str
    images: int
    families: int
    accuracy: float
    """The share of them whose whole answer is right."""
    interval: tuple[float, float]
    others: float
    """The same share for the images that have another value."""
    worse: bool
    """Whether it is under `others` by more than `gate.max_loss`, and by more than chance would explain."""


class GateEvidence(BaseModel):
    pooled: PooledScores
    left_out: dict[str, int] = Field(default_factory=dict)
    """The classes that had enough images but that the model lacks, with their numbers of images."""
    leaking: list[str] = Field(default_factory=list)
    """The classes whose test images show objects that the model trained on."""
    shrunk: float | None = None
    """How many times as long as the model's input a typical image's longer side is."""
    slices: list[Slice] = Field(default_factory=list)
