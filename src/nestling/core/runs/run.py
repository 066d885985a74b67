"""A run's record, the upload that started it, and the plan that freezes its inputs."""

from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, Field, field_validator

from nestling.core.dataset.churn import Churn
from nestling.core.dataset.rows import Changes
from nestling.core.dataset.splits import SPLITS, SplitName
from nestling.core.errors import ConflictError
from nestling.core.gate.evidence import Slice
from nestling.core.gate.regression import Baseline
from nestling.core.history import History
from nestling.core.models.backbones import BackboneConfig
from nestling.core.models.selection import LIGHTER, HeadName, ModelSelection, NetworkSelection
from nestling.core.runs.costs import RunCost
from nestling.core.runs.steps import Step, Workflow
from nestling.core.runs.tracking import TrackingState
from nestling.core.settings import Layer, Settings
from nestling.core.storage import names
from nestling.core.storage.documents import Document, now
from nestling.core.storage.layout import S3Uri
from nestling.core.storage.released import with_new_names, with_select_steps
from nestling.core.tasks import DEFAULT_TASK, TaskName

# The S3 metadata by which one upload changes its own run.
OVERRIDES_METADATA = "nestling-overrides"
FORCE_METADATA = "nestling-force"
# It names the data report on the source that `nestling run` read, and rewrote as this manifest.
READING_METADATA = "nestling-reading"
# It names the run whose model this one gives another policy, or the copy of a promoted version.
MODEL_METADATA = "nestling-model-of"
# It marks an upload that lists no image, and asks for a run of the dataset as it stands.
DATASET_METADATA = "nestling-dataset"
# It names the class of good parts that the layout of `nestling run`'s source implies.
NORMAL_METADATA = "nestling-normal"


class Upload(BaseModel):
    """One version of one manifest."""

    project: str
    bucket: str
    key: str
    version_id: str
    time: datetime

    @property
    def run_id(self) -> str:
        return names.run_id(self.project, self.bucket, self.key, self.version_id)

    @property
    def name(self) -> str:
        return self.key.split("/", 2)[2]

    @property
    def uri(self) -> str:
        return str(S3Uri(self.bucket, self.key))


RunStatus = Literal["running", "registered", "declined", "failed", "cancelled"]
STEPS = (
    "plan",
    "prepare",
    "process",
    "select",
    "reprocess",
    "split",
    "train",
    "evaluate",
    "gate",
    "register",
)


class Override(BaseModel):
    """A person's decision to register a run that the gate declined."""

    by: str
    reason: str
    time: datetime


class Origin(Document):
    """The version that a promoted model came from."""

    stack: str
    project: str
    version: int
    run: str

    def __str__(self) -> str:
        return f"version {self.version} of project {self.project} in stack {self.stack}"


class RunFields(BaseModel):
    """What users are shown of a run. Its stored record and `nestling.Run` both have these fields."""

    id: str
    project: str
    manifest: Upload
    status: RunStatus = "running"
    created: datetime = Field(default_factory=now)
    finished: datetime | None = None
    reasons: list[str] = Field(default_factory=list)
    """Why the run ended as it did: the gate's verdict, or the failure."""
    warnings: list[str] = Field(default_factory=list)
    notes: list[str] = Field(default_factory=list)
    """What is worth knowing, and needs no mending."""
    forecast: str | None = None
    """What `model.prefer` will cost, said before any job starts."""
    estimate: RunCost | None = None
    changes: Changes | None = None
    """What its dataset has gained, lost and relabelled since the run before it."""
    version: int | None = None
    reused: str | None = None
    """The earlier run whose result this one names."""
    task: TaskName = DEFAULT_TASK
    accuracy: float | None = None
    """The headline figure of its task, which for tags is mean average precision."""
    interval: tuple[float, float] | None = None
    """The 95% interval of `accuracy`, which counts families."""
    megabytes: float | None = None
    """The size of its model."""
    milliseconds: float | None = None
    """The time that its model takes for an image, on one core of the host that evaluated it."""
    teacher_accuracy: float | None = None
    """For a student, the headline figure of its teacher on the same test images."""
    splits: dict[SplitName, int] = Field(default_factory=lambda: dict.fromkeys(SPLITS, 0))
    families: dict[SplitName, int] | None = None
    """How many objects each split's images show."""
    pixel_range: tuple[float, float] | None = None
    """The values that are black and white in its images of more than eight bits."""
    model: str | None = None
    """The S3 URI of the artifact."""
    recipe: ModelSelection | None = None
    """What was tried and what was kept, unless the model came from a user's script."""
    baseline: int | None = None
    """The version that the candidate is compared with."""
    held: list[str] = Field(default_factory=list)
    """Why its version needs a person's approval, even where approval is automatic."""
    inconclusive: bool = False
    """Whether its verdict says that the test is too small to tell."""
    slices: list[Slice] = Field(default_factory=list)
    """Its accuracy for each value of the label file's other columns, where those have few."""
    trained_by: str | None = None
    """The earlier run whose model this one judged again."""
    promoted_from: Origin | None = None
    pruned: datetime | None = None
    """When `nestling prune` removed its model."""
    override: Override | None = None
    tracking: TrackingState = Field(default_factory=TrackingState)


class Run(RunFields, Workflow, Document):
    """A run as it is stored, with what only the pipeline needs."""

    trained_model: str | None = None
    """The S3 URI of the training job's own artifact, where `model` is a copy that carries a policy."""
    baseline_run: str | None = None
    """The run behind `baseline`, since a number is used again once its group has been deleted."""
    revision: int = 0

    _add_later_steps = field_validator("steps")(with_select_steps)

    @classmethod
    def of(cls, upload: Upload) -> Self:
        steps = [Step(name=name) for name in STEPS]
        return cls(id=upload.run_id, project=upload.project, manifest=upload, steps=steps)

    @property
    def order(self) -> tuple[datetime, datetime]:
        """S3's times are whole seconds, so the events' arrival settles ties."""
        return self.manifest.time, self.created

    @property
    def trainer(self) -> str:
        """The run whose job trained the model."""
        return self.trained_by or self.reused or self.id

    @property
    def as_trained(self) -> str | None:
        return self.trained_model or self.model

    def has_met(self, history: History) -> bool:
        """Whether it was compared with the version that it would displace now."""
        live = history.baseline()
        return live == self.baseline and self.baseline_run in (None, history.run_of(live))

    def require_unpruned(self) -> None:
        if self.pruned:
            raise ConflictError(
                f"Run {self.id} was pruned on {self.pruned:%Y-%m-%d}, so its model has gone. "
                "To train it again, give the same source to `nestling run`."
            )

    def require_model(self) -> str:
        self.require_unpruned()
        assert self.model
        return self.model

    def finish(self, status: RunStatus, reasons: list[str]) -> None:
        self.status, self.reasons, self.finished = status, reasons, now()
        self.close_steps("cancelled" if status == "cancelled" else "failed")

    def warn(self, *warnings: str) -> None:
        self.warnings = list(dict.fromkeys([*self.warnings, *warnings]))

    def note(self, note: str) -> None:
        self.notes = list(dict.fromkeys([*self.notes, note]))


class Plan(Document):
    """`plan.json`: a run's frozen inputs. Only the Plan step writes it."""

    run: str
    project: str
    manifest: Upload
    settings: Settings
    overrides: Annotated[Layer, AfterValidator(with_new_names)]
    force: bool
    code: str
    """The prefix that holds the job and serving code."""
    backbone_key: str
    """Names the backbone configuration in use. As stored, it is the one that Process starts with."""
    fingerprint: str
    """Runs with the same fingerprint would train the same model, and judge it alike."""
    model_fingerprint: str = ""
    """Runs that share this, and their dataset, would train the same model."""
    task: TaskName = DEFAULT_TASK
    normal: str | None = None
    """The class of good parts. With it, the model has a detector."""
    defects: list[str] = Field(default_factory=list)
    """The classes beside `normal` that have enough images to learn. Split may find that they cannot be."""
    live_heads: list[HeadName] = Field(default_factory=list)
    """Those of the version that was live, which stay unless others are clearly better."""
    passes: dict[str, BackboneConfig] = Field(default_factory=dict)
    """The backbone configurations that Select compares, by their keys. Empty if there is no choice."""
    live_pass: BackboneConfig | None = None
    """The live version's configuration, if it had the same preference."""
    live_network: NetworkSelection | None = None
    """What came of fine-tuning for the version that was live."""
    live_student: Baseline | None = None
    """That version, if it is a student and this run trains one."""
    stated: list[str] = Field(default_factory=list)
    """Those of a student's `CHOSEN_SETTINGS` that a person has set, even if to their defaults."""
    keep: ModelSelection | None = None
    """The recipe of the run before, if so little has changed that nothing is compared again."""
    churn: Churn | None = None
    """How far the dataset has moved since its recipe was chosen, by that run or this one."""
    split_round: int = 0
    """How many times the project had been split afresh, which names the run's ledger."""
    holds: list[str] = Field(default_factory=list)
    """What Plan found in the dataset that needs a person to approve the model."""
    promoted: bool = False
    """The model came whole from another project, so no policy is fitted to it."""
    test_run: str | None = None
    """The run on whose test images a promoted model is judged, if the project has its own."""

    @property
    def backbone_config(self) -> BackboneConfig:
        return self.passes.get(self.backbone_key, self.settings.model.backbone_config)

    @property
    def chooses_input(self) -> bool:
        """Whether `passes` are one backbone at ever larger inputs, which Select exports only as it needs."""
        return bool(self.passes) and self.settings.model.prefer == "balanced"

    @property
    def is_optional(self) -> bool:
        """Whether the run can go on without the backbone configuration in use."""
        return self.backbone_config == LIGHTER != self.settings.model.backbone_config and not self.keep

    def for_each_backbone(self) -> list["Plan"]:
        """A copy of the plan for each configuration that Prepare exports."""
        if self.keep or self.chooses_input:
            return [self]
        return [self.with_backbone(config) for config in self.passes.values()] or [self]

    def with_backbone(self, config: BackboneConfig) -> "Plan":
        key = next(key for key, each in self.passes.items() if each == config)
        return self.model_copy(update={"backbone_key": key})


class UnpreparedBackbones(Document):
    """`unprepared.json`: the optional backbone configurations that a run goes on without."""

    keys: list[str]


class RememberedRun(Document):
    """The newest run that reached a verdict for one fingerprint."""

    run: str
