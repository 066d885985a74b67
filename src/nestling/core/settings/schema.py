"""Every setting, with its default and its limits."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from nestling.core.dataset import renames
from nestling.core.dataset.pixel_range import checked as checked_range
from nestling.core.models.backbones import BACKBONES, DEFAULT_CONFIG, BackboneConfig, Preference
from nestling.core.settings.decision import DecisionSettings
from nestling.core.settings.locks import check_names
from nestling.core.settings.sections import InstanceType, Job, Section, Share
from nestling.core.settings.tracking import Tracking
from nestling.core.settings.training import Training
from nestling.core.settings.tuning import Tuning
from nestling.core.storage import released
from nestling.core.storage.documents import Document
from nestling.core.tasks import TaskName

if TYPE_CHECKING:
    BackboneName = str
else:
    BackboneName = Literal[*BACKBONES]


class Labels(Section):
    attribute: str = Field("", description="The attribute or column that holds the class, if several could.")
    images_root: str = Field(
        "", description="The folder or S3 prefix with the images, if not the manifest's."
    )
    group: str = Field("", description="The column that names each image's object, if not called group.")
    separator: str = Field("", max_length=8, description="What divides the tags in a cell, such as a space.")
    task: Literal["auto", TaskName] = Field(
        "auto", description="Whether an image has one class or any number of tags, if the file leaves doubt."
    )
    rename: Annotated[dict[str, str], AfterValidator(renames.checked)] = Field(
        {}, description="New names for classes, by their old ones. Two with one new name are merged."
    )


class Dataset(Section):
    mode: Literal["replace", "cumulative"] = Field(
        "replace", description="Whether a manifest is the whole dataset, or adds to the earlier ones."
    )
    drop: list[str] = Field([], description="In cumulative mode, URIs to withdraw from earlier manifests.")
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


class Model(Section):
    backbone: BackboneName = Field(DEFAULT_CONFIG.backbone, description="The pretrained network.")
    prefer: Preference = Field(
        "balanced", description="With speed a run tries a cheaper pass, and with accuracy costlier ones."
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


class Processing(Job):
    instances: int = Field(1, ge=1, le=100, description="Hosts that share the new images.")


class Gate(Section):
    min_accuracy: Share = Field(
        0.8, description="The floor for both accuracies or, for tags, mean average precision and macro F1."
    )
    min_recall: Share = Field(0, description="The floor for every class's recall.")
    allow_lost_classes: bool = Field(False, description="Pass a model that lacks a class of the live one.")
    max_shrink: Share = Field(0.2, description="How much smaller than the live one's the dataset may be.")
    max_loss: Share = Field(
        0.05, description="A larger loss, against any version that has been live, waits for a person."
    )


class Release(Job):
    TABLE = "release"

    max_minutes: int = Field(30, ge=1, le=7200, description="Compiling, and verifying, stop after this long.")
    target: str = Field("ml_c5", pattern=r"^[a-z0-9_]+$", description="A Neo target, or none.")
    min_agreement: Share = Field(0.97, description="The share of labels that compiling must leave the same.")
    max_probability_change: Share = Field(
        0.05, description="How far compiling may move the probabilities, on average."
    )


class Endpoint(Section):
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


class Monitor(Section):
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
    labels: Labels = Labels()
    dataset: Dataset = Dataset()
    split: SplitSettings = SplitSettings()
    model: Model = Model()
    processing: Processing = Processing()
    training: Training = Training()
    tuning: Tuning = Tuning()
    tracking: Tracking = Tracking()
    evaluation: Job = Job()
    decision: DecisionSettings = DecisionSettings()
    gate: Gate = Gate()
    release: Release = Release()
    endpoint: Endpoint = Endpoint()
    monitor: Monitor = Monitor()

    @model_validator(mode="before")
    @classmethod
    def _take_old_names(cls, data: Any) -> Any:
        return released.with_new_names(data) if isinstance(data, dict) else data

    @model_validator(mode="after")
    def _search_can_run(self) -> Self:
        self.tuning.check(self.training)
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
