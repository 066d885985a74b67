"""A training job's input channels: the plan, the dataset, the cached patches and pixels, and the backbone."""

import posixpath
from array import array
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import onnx
from PIL import Image
from pydantic import BaseModel, Field, JsonValue

from nestling.analysis.arrays import Floats, Patches
from nestling.core.dataset.patches import PATCHES_FILE, PatchIndex, features_key
from nestling.core.dataset.splits import DatasetRow, DatasetSummary, Span, SplitName
from nestling.core.errors import NestlingError
from nestling.core.models.backbones import DEFAULT_CONFIG, BackboneConfig
from nestling.core.models.selection import HeadName, ModelSelection, NetworkSelection
from nestling.core.models.students import UNLABELLED_FILE, UnlabelledImage
from nestling.core.settings import Settings
from nestling.core.tasks.task import TASKS as CORE_TASKS
from nestling.serving.images import ImageError, Pixels, Preprocessing, decode, resize
from nestling.serving.outputs import EMBEDDING, FEATURES
from training.backbones.prepared import GRAPH_FILE, RECORD_FILE, BackboneRecord, preprocessing_for
from training.data.patches import BlockPatches, PatchLayout
from training.heads.data import FeatureSet
from training.host import channel, has_channel
from training.tasks import TASKS

_SPLITS: tuple[SplitName, ...] = ("train", "validation")


class TrainingPlan(BaseModel):
    """The part of `plan.json` that training reads."""

    run: str
    project: str
    manifest: JsonValue
    settings: Settings
    normal: str | None = None
    live_heads: list[HeadName] = Field(default_factory=list)
    live_network: NetworkSelection | None = None
    stated: list[str] = Field(default_factory=list)
    keep: ModelSelection | None = None
    passes: dict[str, BackboneConfig] = Field(default_factory=dict)


class PixelReader:
    """Images that any number of threads read one at a time from their shards. It holds 24 bytes for each."""

    def __init__(self, spans: Iterable[Span], shards: Path) -> None:
        numbers: dict[str, int] = {}
        table = array("q")
        for span in spans:
            table.extend((numbers.setdefault(span.shard, len(numbers)), span.offset, span.length))
        self._table = np.asarray(table).reshape(-1, 3)
        self._shards = [shards / posixpath.basename(key) for key in numbers]

    def __len__(self) -> int:
        return len(self._table)

    def image(self, index: int, size: int) -> Image.Image:
        shard, offset, length = self._table[index].tolist()
        try:
            with self._shards[shard].open("rb", buffering=0) as file:
                file.seek(offset)
                return decode(file.read(length), size)
        except (OSError, ImageError) as error:
            raise NestlingError(
                f"The cached shard {self._shards[shard].name} cannot be read: {error}. "
                "Run again with --force to rebuild it."
            ) from error

    def pixels(self, index: int, preprocessing: Preprocessing) -> Pixels:
        """Exactly as the endpoint will see it."""
        return resize(self.image(index, preprocessing.size), preprocessing)


class ImageReader(PixelReader):
    """A split's images, with their labels."""

    def __init__(
        self, dataset: Path, shards: Path, split: SplitName, config: BackboneConfig = DEFAULT_CONFIG
    ) -> None:
        super().__init__((row.pixels for row in _rows(dataset, split)), shards)
        summary = _summary(dataset)
        self.preprocessing, self.task = preprocessing_for(config), TASKS[summary.task]
        self.labels = self.task.labels(_rows(dataset, split), len(summary.classes))


@dataclass(frozen=True)
class Channels:
    plan: TrainingPlan
    dataset: DatasetSummary
    data: FeatureSet
    backbone: BackboneRecord
    backbone_graph: Path

    @classmethod
    def from_environment(cls) -> Self:
        dataset, backbone = _summary(channel("dataset")), channel("backbone")
        return cls(
            plan=TrainingPlan.model_validate_json((channel("plan") / "plan.json").read_bytes()),
            dataset=dataset,
            data=_feature_set(channel("dataset"), dataset, backbone / GRAPH_FILE),
            backbone=BackboneRecord.model_validate_json((backbone / RECORD_FILE).read_bytes()),
            backbone_graph=backbone / GRAPH_FILE,
        )

    def __post_init__(self) -> None:
        width = self.data.vectors[EMBEDDING][0].shape[1]
        if width != self.backbone.embedding_size:
            raise NestlingError(
                f"The dataset's embeddings have {width} values, and {self.backbone.name} gives "
                f"{self.backbone.embedding_size}. Run again with --force to rebuild the dataset."
            )
        present = self.data.task.classes_present(self.data.labels[self.data.train])
        absent = [name for label, name in enumerate(self.dataset.classes) if label not in present]
        if absent and CORE_TASKS[self.dataset.task].has_heads:
            raise NestlingError(f"The train split has no image of {', '.join(absent)}. Add some.")

    @property
    def config(self) -> BackboneConfig:
        return self.plan.passes.get(self.dataset.backbone_key, self.plan.settings.model.backbone_config)

    @property
    def preprocessing(self) -> Preprocessing:
        return replace(preprocessing_for(self.config), pixel_range=self.dataset.pixel_range)

    def images(self, split: SplitName) -> ImageReader:
        return ImageReader(channel("dataset"), channel("pixels"), split, self.config)

    def all_images(self) -> PixelReader:
        """The train and validation images, by their rows in `data`."""
        spans = (row.pixels for split in _SPLITS for row in _rows(channel("dataset"), split))
        return PixelReader(spans, channel("pixels"))

    def unlabelled(self) -> PixelReader | None:
        """The images without labels that a student may learn from, if there are any."""
        if not has_channel("unlabelled"):
            return None
        lines = (channel("dataset") / UNLABELLED_FILE).read_bytes().splitlines()
        spans = [UnlabelledImage.model_validate_json(line).pixels for line in lines]
        return PixelReader(spans, channel("unlabelled")) if spans else None

    def rows(self, wanted: Container[int]) -> Iterator[DatasetRow]:
        """The dataset's lines for these rows of `data`."""
        lines = enumerate(_lines(channel("dataset"), *_SPLITS))
        return (DatasetRow.model_validate_json(line) for row, line in lines if row in wanted)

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


def _summary(folder: Path) -> DatasetSummary:
    return DatasetSummary.model_validate_json((folder / "dataset.json").read_bytes())


def _lines(folder: Path, *splits: SplitName) -> Iterator[bytes]:
    for split in splits:
        with (folder / f"{split}.jsonl").open("rb") as lines:
            yield from lines


def _rows(folder: Path, *splits: SplitName) -> Iterator[DatasetRow]:
    return map(DatasetRow.model_validate_json, _lines(folder, *splits))


def _feature_set(folder: Path, summary: DatasetSummary, graph: Path) -> FeatureSet:
    """It has features and patches only if the dataset does. Its arrays are mapped, and stay on disk."""
    task, classes = TASKS[summary.task], len(summary.classes)
    labels = {split: task.labels(_rows(folder, split), classes) for split in _SPLITS}
    train, validation = (_embeddings(folder, split, len(labels[split])) for split in _SPLITS)
    vectors = {EMBEDDING: (train, validation)}
    if (folder / features_key("train.npy")).exists():
        train, validation = (
            np.load(folder / features_key(f"{split}.npy"), mmap_mode="r") for split in _SPLITS
        )
        vectors[FEATURES] = (train, validation)
    hashes, families, unconfirmed = list[str](), list[int](), list[int]()
    for row in _rows(folder, *_SPLITS):
        if not row.confirmed:
            unconfirmed.append(len(hashes))
        hashes.append(row.sha256)
        families.append(-len(hashes) if row.family is None else row.family)
    blocks = []
    if has_channel("patches"):
        blocks = _patches(
            folder / PATCHES_FILE, hashes, PatchLayout.of(onnx.load(graph), bool(summary.normal))
        )
    patches, earlier, *_ = *blocks, dict[int, Patches](), dict[int, Patches]()
    joined = np.concatenate([*labels.values()])
    return FeatureSet(task, classes, joined, np.array(families), vectors, patches, unconfirmed, earlier)


def _embeddings(folder: Path, split: SplitName, count: int) -> Floats:
    if count == 0:
        raise NestlingError(f"The {split} split has no images. Add images, or raise that split's share.")
    embeddings: Floats = np.load(folder / f"{split}.npy", mmap_mode="r")
    if len(embeddings) != count or not np.isfinite(embeddings).all():
        raise NestlingError(
            f"{split}.npy must hold a finite embedding for each of the {count} lines of "
            f"{split}.jsonl. Run again with --force to rebuild the dataset."
        )
    return embeddings


def _patches(index: Path, hashes: Sequence[str], layout: PatchLayout) -> list[BlockPatches]:
    cached = PatchIndex.model_validate_json(index.read_bytes()).images
    spans, folder = {row: cached[h] for row, h in enumerate(hashes) if h in cached}, channel("patches")

    def read(span: Span) -> bytes:
        try:
            with (folder / posixpath.basename(span.shard)).open("rb", buffering=0) as file:
                file.seek(span.offset)
                if len(stored := file.read(span.length)) != layout.length:
                    raise OSError(f"{posixpath.basename(span.shard)} is too short")
                return stored
        except OSError as error:
            raise NestlingError(
                f"The cached patches cannot be read: {error}. Run again with --force."
            ) from error

    return [BlockPatches(name, layout, spans, read) for name in layout.shapes]
