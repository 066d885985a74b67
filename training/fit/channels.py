"""What the training job is given."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, JsonValue

from nestling.core.dataset.splits import DatasetSummary, SplitName
from nestling.core.errors import NestlingError
from nestling.core.models.backbones import Recipe
from nestling.core.models.selection import HeadName
from nestling.core.settings import Settings
from nestling.serving.images import Preprocessing
from training.backbones.prepared import GRAPH_FILE, RECORD_FILE, BackboneRecord, preprocessing_for
from training.data.examples import Examples
from training.data.pixels import Images
from training.fit.host import channel
from training.tasks.task import TrainingTask


class TrainingPlan(BaseModel):
    """The part of `plan.json` that training reads."""

    run: str
    project: str
    manifest: JsonValue
    settings: Settings
    live_heads: list[HeadName] = Field(default_factory=list)
    passes: dict[str, Recipe] = Field(default_factory=dict)


@dataclass(frozen=True)
class Channels:
    plan: TrainingPlan
    dataset: DatasetSummary
    train: Examples
    validation: Examples
    backbone: BackboneRecord
    backbone_graph: Path

    @classmethod
    def from_environment(cls) -> "Channels":
        plan, dataset, backbone = channel("plan"), channel("dataset"), channel("backbone")
        return cls(
            plan=TrainingPlan.model_validate_json((plan / "plan.json").read_bytes()),
            dataset=DatasetSummary.model_validate_json((dataset / "dataset.json").read_bytes()),
            train=Examples.read(dataset, "train"),
            validation=Examples.read(dataset, "validation"),
            backbone=BackboneRecord.model_validate_json((backbone / RECORD_FILE).read_bytes()),
            backbone_graph=backbone / GRAPH_FILE,
        )

    @property
    def task(self) -> TrainingTask[Any]:
        return self.train.task

    @property
    def recipe(self) -> Recipe:
        return self.plan.passes.get(self.dataset.backbone_key, self.plan.settings.model.recipe)

    @property
    def preprocessing(self) -> Preprocessing:
        return replace(preprocessing_for(self.recipe), pixel_range=self.dataset.pixel_range)

    def images(self, split: SplitName) -> Images:
        return Images(channel("dataset"), channel("pixels"), split, self.recipe)

    def lineage(self, **more: Any) -> dict[str, Any]:
        plan = self.plan
        weights = self.backbone.model_dump(include={"name", "origin", "sha256"})
        return {
            "run": plan.run,
            "project": plan.project,
            "manifest": plan.manifest,
            "weights": weights | {"origin": plan.settings.model.weights or self.backbone.origin},
            "dataset": self.dataset.model_dump(include={"digest", "splits", "class_counts"}),
            **more,
            "settings": plan.settings.as_json(),
        }

    def __post_init__(self) -> None:
        width = self.train.embeddings.shape[1]
        if width != self.backbone.embedding_size:
            raise NestlingError(
                f"The dataset's embeddings have {width} values, and {self.backbone.name} gives "
                f"{self.backbone.embedding_size}. Run again with --force to rebuild the dataset."
            )
        taught = self.task.taught(self.train.labels)
        untaught = [name for label, name in enumerate(self.dataset.classes) if label not in taught]
        if untaught:
            raise NestlingError(f"The train split has no image of {', '.join(untaught)}. Add some.")
