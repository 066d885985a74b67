"""What every task's evaluation holds. Each task adds its own scores to these."""

from abc import abstractmethod
from collections.abc import Mapping, Set
from typing import Annotated, Any, ClassVar, NamedTuple

from pydantic import BaseModel, Field

from nestling.core.dataset.splits import UNLESS_NONE, Span
from nestling.core.gate.evidence import ClassChange, ClassRecall, GateEvidence
from nestling.core.gate.regression import BestBaseline, LabelChanges
from nestling.core.gate.statistics import Estimate
from nestling.core.gate.trade import Footprint, TeacherScore
from nestling.core.models.policy import PolicyReport
from nestling.core.storage.documents import Document
from nestling.core.tasks import DEFAULT_TASK, TaskName


class PredictionOutcome(NamedTuple):
    """An answer for a labelled image, in terms that hold for every task."""

    truth: set[str]
    given: set[str]
    confidence: float
    """The model's in its answer or, where that is partly wrong, in the worst of the wrong parts."""
    gain: int
    """1 if only the candidate has it right, -1 if only the live version does, and otherwise 0."""

    @property
    def wrong(self) -> bool:
        return self.truth != self.given

    @property
    def is_notable(self) -> bool:
        """It is wrong, or the live version's answer was. These are the images that a reviewer opens."""
        return self.wrong or self.gain != 0


class BasePrediction(BaseModel):
    """What the candidate, and the live model if there is one, answered for one test image."""

    uri: str
    unknown: bool
    pixels: Span
    thumbnail: Span
    family: int | None = None
    review: Annotated[bool | None, UNLESS_NONE] = None
    """Set if the model ever asks for a review."""
    probabilities: Annotated[dict[str, float] | None, UNLESS_NONE] = None

    @abstractmethod
    def outcome(self, unshared: Set[str] = frozenset()) -> PredictionOutcome:
        """`unshared` are the classes that only one of the two versions has, which a comparison leaves out."""

    @staticmethod
    @abstractmethod
    def fields_of(truth: list[str], given: list[str], probabilities: Mapping[str, float]) -> dict[str, Any]:
        """The task's own fields, for an image with these true classes and this answer."""


class BaseComparison(BaseModel):
    """The candidate against another version, on the test images, for the classes that both know."""

    left_out: ClassVar[str] = "their images count towards accuracy"
    """What becomes of the classes that only the candidate knows."""
    class_measure: ClassVar[str] = "recall"
    """What the scores in `class_changes` are."""

    version: int
    dataset_size: int
    added_classes: list[str]
    lost_classes: list[str]
    images: int
    fixed: int
    broken: int
    class_changes: dict[str, ClassChange] = Field(default_factory=dict)

    @property
    @abstractmethod
    def headlines(self) -> tuple[float, float] | None:
        """The candidate's headline figure and the other version's, unless they share no class."""

    @abstractmethod
    def plausible_loss(self) -> float:
        """The one-sided 95% bound on what the candidate loses."""


class BaseEvaluation(Document):
    task: ClassVar[TaskName]
    measure: ClassVar[str]
    """What `headline` is called."""

    test_images: int
    families: int | None = None
    """How many objects the test images show. With None, relatives were not looked for."""
    dataset_size: int
    unknown_rate: float
    inputs: dict[str, list[int]]
    """The graph's input and its shape for one image, which a compiler must be told."""
    comparison: BaseComparison | None = None
    best: BestBaseline | None = None
    relabelled: LabelChanges | None = None
    leaked_to_live: Annotated[int | None, UNLESS_NONE] = None
    """How many test images the comparison leaves out, since the live version learnt from their objects."""
    policy: Annotated[PolicyReport | None, UNLESS_NONE] = None
    dropped_policy: Annotated[list[str] | None, UNLESS_NONE] = None
    """The decision settings that the live version has, and the candidate lacks."""
    on_target_images: Annotated[bool | None, UNLESS_NONE] = None
    """True for a promoted model that was scored on its new project's test images, and not on its own."""
    evidence: Annotated[GateEvidence | None, UNLESS_NONE] = None
    """None for a labelled set, and for a run of an earlier release, which keeps the verdict that it had."""
    footprint: Annotated[Footprint | None, UNLESS_NONE] = None
    teacher: Annotated[TeacherScore | None, UNLESS_NONE] = None
    heavier_live: Annotated[Footprint | None, UNLESS_NONE] = None
    """The live version's footprint, if the candidate is a student and that version is not."""

    @property
    def priced(self) -> PolicyReport | None:
        """The policy's report, if it has costs."""
        return self.policy if self.policy and self.policy.decision.costs else None

    @property
    @abstractmethod
    def headline(self) -> Estimate:
        """The one figure that a run and a version are listed with."""

    @property
    @abstractmethod
    def judged(self) -> dict[str, Estimate]:
        """The figures that must meet `gate.min_accuracy`, by name."""

    @property
    def judged_on_a_set(self) -> dict[str, Estimate]:
        """The figures that must meet a `gate.min_accuracy` that is given with a labelled set."""
        return self.judged

    @property
    @abstractmethod
    def recalls(self) -> dict[str, ClassRecall]:
        """By class."""

    @property
    @abstractmethod
    def weakest(self) -> str:
        """A sentence that names the class with the lowest score."""

    @property
    @abstractmethod
    def figures(self) -> dict[str, float]:
        """The others that are worth tracking, by name."""


class KnownImage(BaseModel):
    name: str
    probabilities: list[float]
    answer: list[str] | None = None
    """The classes that the model answered with."""
    anomaly_score: Annotated[float | None, UNLESS_NONE] = None


class KnownAnswers(Document):
    """`answers.json` in the archive of test images by which a release checks what it ships."""

    classes: list[str]
    images: list[KnownImage]
    task: TaskName = DEFAULT_TASK
