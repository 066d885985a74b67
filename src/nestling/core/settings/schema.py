"""Every setting, with its default and its limits, and the locks that keep a run from overriding some."""

import difflib
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from nestling.core.dataset import renames
from nestling.core.dataset.pixel_range import checked as checked_range
from nestling.core.errors import InputError
from nestling.core.models.backbones import BACKBONES, DEFAULT_CONFIG, BackboneConfig, Preference
from nestling.core.settings.decision import DecisionSettings
from nestling.core.settings.sections import InstanceType, JobSettings, Section, Share
from nestling.core.settings.training import TrainingSettings
from nestling.core.settings.tuning import TuningSettings
from nestling.core.storage import released
from nestling.core.storage.documents import Document
from nestling.core.storage.released import RENAMED_SETTINGS
from nestling.core.tasks import TaskName

_PASSWORD = re.compile(r"://[^/@]*:[^/@]*@")
_HAS_SCHEME = re.compile(r"[a-z][a-z0-9+]*://|arn:|databricks$")


class TrackingJob(JobSettings):
    instance_type: InstanceType = Field("ml.m5.large", description="The SageMaker instance type.")
    max_minutes: int = Field(30, ge=1, le=7200, description="The job is stopped after this long.")


class TrackingSettings(Section):
    enabled: bool = Field(True, description="Whether runs are logged to MLflow, where there is a server.")
    uri: str = Field(
        "", description="A tracking URI, a SageMaker MLflow ARN, or databricks. Empty: the stack's own."
    )
    databricks_host: str = Field("", description="The workspace's URL, when uri is databricks.")
    token_secret: str = Field("", description="The Secrets Manager secret, <stack>/..., that holds a token.")
    experiment: str = Field("", max_length=500, description="The experiment's name. Empty: the project's.")
    run_name: str = Field("", max_length=250, description="The MLflow run's name. Empty: the run's id.")
    run_id: str = Field(
        "", pattern=r"^[A-Za-z0-9_-]{0,256}$", description="An existing MLflow run to log into."
    )
    nested: bool = Field(False, description="Log into a new child of run_id, rather than into that run.")
    tags: dict[str, str] = Field({}, description="Tags for the MLflow run.")
    log_model: bool = Field(True, description="Whether MLflow gets a copy of the model.")
    checkpoints: Literal["none", "best", "all"] = Field("none", description="Which checkpoints MLflow gets.")
    checkpoint_every: int = Field(
        1, ge=1, description="With all, the epochs from one checkpoint to the next."
    )
    live_after_seconds: float = Field(
        20,
        ge=0,
        description="A training job that lasts longer logs as it goes. Others are logged afterwards.",
    )
    job: TrackingJob = TrackingJob()

    # A rule of the section, not of the field, whose message would repeat the password.
    @model_validator(mode="after")
    def _name_a_server(self) -> Self:
        if _PASSWORD.search(self.uri):
            raise ValueError(
                "uri holds a password, and settings are stored and logged. Put a token in Secrets Manager, "
                "and name it in token_secret"
            )
        if self.uri and not _HAS_SCHEME.match(self.uri):
            raise ValueError("uri must be like https://host, sqlite:////path/mlflow.db, an ARN or databricks")
        if self.uri == "databricks" and not (self.databricks_host and self.token_secret):
            raise ValueError("a uri of databricks needs databricks_host and token_secret")
        return self

    def server(self, stack_uri: str) -> str:
        """The tracking URI, or "" for no tracking."""
        return (self.uri or stack_uri) if self.enabled else ""


NO_GROUP = "none"
_LISTS = ("image", "join", "table", "ignore")
_CONDITIONS = ("where", "test")
READING_SETTINGS = ("attribute", "images_root", "group", "separator", "blank", *_LISTS, *_CONDITIONS)
# These say how to read one manifest, or what it withdraws, so nestling's own uploads must set them.
_OF_THE_MANIFEST = {
    *(f"labels.{name}" for name in (*READING_SETTINGS, "task")),
    "dataset.drop",
}


def check_names(locked: Iterable[str], settings: Collection[str]) -> None:
    """A lock with a slip in its name would hold nothing."""
    parts = (key.split(".") for key in settings if key not in _OF_THE_MANIFEST)
    known = {".".join(path[: end + 1]) for path in parts for end in range(len(path))}
    for name in locked:
        if name in _OF_THE_MANIFEST:
            raise ValueError(f"{name} belongs to each manifest, so it cannot be locked")
        if RENAMED_SETTINGS.get(name, name) not in known:
            (nearest,) = difflib.get_close_matches(name, known, n=1, cutoff=0)
            raise ValueError(f"locked names {name}, which is no setting. The nearest is {nearest}")


def require_unlocked(project: str, own: Mapping[str, Any], asked: Mapping[str, Any]) -> None:
    """Both are flat, with every setting. A run may repeat a locked value, and may never change the locks."""
    locks = ("locked.", *(f"{RENAMED_SETTINGS.get(name, name)}." for name in own["locked"]))
    changed = (key for key in sorted({*own, *asked} - _OF_THE_MANIFEST) if own.get(key) != asked.get(key))
    if refused := ", ".join(key for key in changed if f"{key}.".startswith(locks)):
        raise InputError(
            f"Project {project} does not let a run override {refused}. Leave that out, or ask someone who "
            f"may change the project to use `nestling settings set --project {project}`."
        )


if TYPE_CHECKING:
    BackboneName = str
else:
    BackboneName = Literal[*BACKBONES]


@lru_cache(maxsize=64)
def _entries(text: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, text.split(","))))


@lru_cache(maxsize=64)
def _conditions(text: str) -> tuple[tuple[str, bool, str], ...]:
    parts = [entry.partition("=") for entry in _entries(text)]
    if not all(column and equals for column, equals, _ in parts):
        raise ValueError("Write COLUMN=VALUE or COLUMN!=VALUE, with commas between conditions")
    return tuple((name.removesuffix("!").strip(), name[-1] != "!", value.strip()) for name, _, value in parts)


Conditions = Annotated[str, AfterValidator(lambda text: text if _conditions(text) else "")]


class LabelSettings(Section):
    attribute: str = Field("", description="The attribute or column that holds the class, if several could.")
    images_root: str = Field(
        "", description="The folder or S3 prefix with the images, if not the manifest's."
    )
    image: str = Field("", description="The column with each image's path, or several to join with slashes.")
    group: str = Field(
        "", description="The column that names each image's object, or none if no column does."
    )
    table: str = Field("", description="The file, sheet or JSON key with the labels, if several could be.")
    join: str = Field("", description="Tables beside the label file, to join to it by an id.")
    ignore: str = Field("", description="Columns, files and folders that do not matter, with commas between.")
    where: Conditions = Field("", description="Read only the rows where COLUMN=VALUE, or COLUMN!=VALUE.")
    test: Conditions = Field("", description="A condition, like where, that the rows of the test split meet.")
    blank: str = Field("", description="The class of the images whose label is blank.")
    separator: str = Field("", max_length=8, description="What divides the tags in a cell, such as a space.")
    task: Literal["auto", TaskName] = Field(
        "auto",
        description=(
            "Whether an image has one class or any number of tags, if the file leaves doubt. Beside a class "
            "of good parts, it also chooses between a detector alone and a classifier."
        ),
    )
    normal: Annotated[str, AfterValidator(lambda name: unicodedata.normalize("NFC", name.strip()))] = Field(
        "",
        description=(
            "The class of good parts. With it the model flags whatever differs from them, and needs no other "
            "class. A project remembers the one that its first run had."
        ),
    )
    rename: Annotated[dict[str, str], AfterValidator(renames.checked)] = Field(
        {}, description="New names for classes, by their old ones. Two with one new name are merged."
    )

    @property
    def group_column(self) -> str:
        return "" if self.group.strip() == NO_GROUP else self.group.strip()

    def entries(self, setting: str) -> tuple[str, ...]:
        """The parts of a setting that is a list with commas."""
        return _entries(getattr(self, setting))

    def conditions(self, setting: str) -> tuple[tuple[str, bool, str], ...]:
        """Each condition's column, whether its cell must equal the value or differ from it, and the value."""
        return _conditions(getattr(self, setting))

    def given(self) -> list[tuple[str, str]]:
        """The settings that must have an effect on a source, each with one of its entries."""
        return [
            *(
                (name, value)
                for name in ("attribute", "images_root", "separator")
                if (value := getattr(self, name))
            ),
            *((name, entry) for name in _LISTS for entry in self.entries(name)),
            *((name, column) for name in _CONDITIONS for column, _, _ in self.conditions(name)),
        ]


class DatasetSettings(Section):
    mode: Literal["replace", "cumulative"] = Field(
        "replace", description="Whether a manifest is the whole dataset, or adds to the earlier ones."
    )
    drop: list[str] = Field([], description="The S3 URIs of images to leave out, with their copies.")
    train_on_guesses: bool = Field(
        False, description="Whether to train on labels that a model gave and no person confirmed."
    )
    max_bad_share: Share = Field(0.05, description="The share of images that may be missing or unreadable.")
    pixel_range: Annotated[list[float], AfterValidator(checked_range)] = Field(
        [], description="Black and white in images of more than 8 bits, if not found from the images."
    )


class SplitSettings(Section):
    validation: float = Field(0.15, gt=0, lt=1, description="The share of new images kept for validation.")
    test: float = Field(0.15, gt=0, lt=1, description="The share of new images kept for testing.")
    seed: int = Field(0, ge=0, description="Decides which new images go where.")

    @model_validator(mode="after")
    def _leave_images_to_train_on(self) -> Self:
        if self.validation + self.test >= 1:
            raise ValueError("validation and test together must be under 1")
        return self


class ModelSettings(Section):
    backbone: BackboneName = Field(DEFAULT_CONFIG.backbone, description="The pretrained network.")
    prefer: Preference = Field(
        "balanced",
        description=(
            "With speed a run tries cheaper backbones, and with accuracy costlier ones and a fine-tuned "
            "network. With size the usual model teaches a small student, which suits devices and Neo."
        ),
    )
    weights: str = Field(
        "", description="An S3 prefix or, from the CLI, a folder with model.safetensors. Empty: Hugging Face."
    )
    unknown_rate: float = Field(
        0.02, ge=0, le=0.5, description="The share of familiar images that may be marked unknown."
    )

    @property
    def backbone_config(self) -> BackboneConfig:
        return BackboneConfig(backbone=self.backbone)


class ProcessingSettings(JobSettings):
    instances: int = Field(1, ge=1, le=100, description="Hosts that share the new images.")


class GateSettings(Section):
    min_accuracy: Share = Field(
        0.8, description="The floor for both accuracies or, for tags, mean average precision and macro F1."
    )
    min_recall: Share = Field(0, description="The floor for every class's recall.")
    allow_lost_classes: bool = Field(False, description="Pass a model that lacks a class of the live one.")
    max_shrink: Share = Field(0.2, description="How much smaller than the live one's the dataset may be.")
    max_loss: Share = Field(
        0.05, description="A larger loss, against any version that has been live, waits for a person."
    )


# Evaluate reads features that were cached in float16, so even an exact compiler differs a little from it.
ROUNDING = 0.001
_INT8_TOLERANCES = {"min_agreement": 0.97, "max_probability_change": 0.05}


class ReleaseSettings(JobSettings):
    TABLE = "release"

    max_minutes: int = Field(30, ge=1, le=7200, description="Compiling, and verifying, stop after this long.")
    target: str = Field("ml_c5", pattern=r"^[a-z0-9_]+$", description="A Neo target, or none.")
    min_agreement: Share = Field(1.0, description="The share of labels that compiling must leave the same.")
    max_probability_change: Share = Field(
        ROUNDING, description="How far compiling may move the probabilities, on average."
    )

    @model_validator(mode="before")
    @classmethod
    def _complete_tolerances(cls, data: Any) -> Any:
        """Setting one tolerance accepts a compiler that changes answers, which the other must not forbid."""
        if isinstance(data, dict):
            data = released.with_new_names({cls.TABLE: data})[cls.TABLE]
            return _INT8_TOLERANCES | data if data.keys() & _INT8_TOLERANCES.keys() else data
        return data

    @property
    def tolerates_int8(self) -> bool:
        return self.max_probability_change > ROUNDING


class EndpointSettings(Section):
    TABLE = "endpoint"

    instance_type: InstanceType = Field("ml.c5.large", description="The SageMaker instance type.")
    instances: int = Field(1, ge=1, le=100, description="The fleet's size, or its least with autoscaling.")
    max_instances: int = Field(0, ge=0, le=100, description="Above instances, it turns on autoscaling.")
    requests_per_instance: int = Field(200, ge=1, description="Autoscaling's target, in requests a minute.")
    serverless_memory_mb: Literal[0, 1024, 2048, 3072, 4096, 5120, 6144] = Field(
        0, description="Above 0, serverless inference replaces the instances."
    )
    serverless_concurrency: int = Field(5, ge=1, le=200, description="Requests that serverless runs at once.")
    bake_seconds: int | None = Field(
        None, ge=0, le=3600, description="How long alarms watch each stage. Unset: the stack's BakeSeconds."
    )
    max_unknown_rate: Share = Field(1, description="Under 1, an alarm fires past this share of unknowns.")

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if 0 < self.max_instances < self.instances:
            raise ValueError("max_instances must be 0, or at least instances")
        if self.serverless_memory_mb and self.max_instances:
            raise ValueError("serverless inference scales by itself: set max_instances to 0")
        return self

    @property
    def autoscaled(self) -> bool:
        return self.max_instances > self.instances


class MonitorSettings(Section):
    capture: Share = Field(0.0, description="The share of requests that are kept for `watch` and `suggest`.")

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if abs(self.capture * 100 - self.percent) > 1e-6:
            raise ValueError("SageMaker captures a whole percentage, so capture must be such as 0.05")
        return self

    @property
    def percent(self) -> int:
        return round(self.capture * 100)


class Settings(Document, Section):
    approval: Literal["manual", "automatic"] = Field(
        "manual", description="Whether a version that passes the gate waits for a person."
    )
    locked: list[str] = Field([], description="Settings, or whole sections, that a run may not override.")
    labels: LabelSettings = LabelSettings()
    dataset: DatasetSettings = DatasetSettings()
    split: SplitSettings = SplitSettings()
    model: ModelSettings = ModelSettings()
    processing: ProcessingSettings = ProcessingSettings()
    training: TrainingSettings = TrainingSettings()
    tuning: TuningSettings = TuningSettings()
    tracking: TrackingSettings = TrackingSettings()
    evaluation: JobSettings = JobSettings()
    decision: DecisionSettings = DecisionSettings()
    gate: GateSettings = GateSettings()
    release: ReleaseSettings = ReleaseSettings()
    endpoint: EndpointSettings = EndpointSettings()
    monitor: MonitorSettings = MonitorSettings()

    @model_validator(mode="before")
    @classmethod
    def _take_old_names(cls, data: Any) -> Any:
        return released.with_new_names(data) if isinstance(data, dict) else data

    @model_validator(mode="after")
    def _search_can_run(self) -> Self:
        self.tuning.check(self.training, self.model.prefer)
        return self

    @model_validator(mode="after")
    def _locks_name_settings(self) -> Self:
        if self.locked:
            check_names(self.locked, list(_keys(self)))
        return self

    @model_validator(mode="after")
    def _capture_is_possible(self) -> Self:
        if self.monitor.capture and self.endpoint.serverless_memory_mb:
            raise ValueError(
                "a serverless endpoint cannot capture requests: set monitor.capture or "
                "endpoint.serverless_memory_mb to 0"
            )
        return self

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json")


def _keys(section: Section, prefix: str = "") -> Iterator[str]:
    for name, value in section:
        yield from _keys(value, f"{prefix}{name}.") if isinstance(value, Section) else [prefix + name]
