"""A labelled set with what the backbone gives for each image, which a folder keeps between benchmarks."""

import argparse
import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from nestling.analysis.arrays import Indices
from nestling.analysis.splits.families import families_of
from nestling.core.dataset.examples import Example
from nestling.core.dataset.rows import Row
from nestling.core.labels.folders import open_path
from nestling.core.models.backbones import DEFAULT_CONFIG, BackboneConfig
from nestling.core.models.selection import candidate_configs, extra_images, selection_sample
from nestling.core.settings import Settings
from nestling.core.settings.schema import LabelSettings
from nestling.serving.images import Floats, pixels_of
from nestling.serving.outputs import EMBEDDING, FEATURES, PATCHES
from nestling.serving.sessions import cores
from training.backbones.export import prepare_backbone
from training.backbones.prepared import RECORD_FILE, Embedder, patch_outputs
from training.heads.backbone_selection import select_backbone
from training.heads.data import FeatureSet
from training.tasks import TASKS

EARLIER = "earlier patches"
KEPT_AS = {EMBEDDING: np.float32, FEATURES: np.float16, PATCHES: np.float16, EARLIER: np.float16}
TASK = TASKS["single-label"]


def folder_of(work: Path, recipe: BackboneConfig) -> Path:
    return work / recipe.backbone_key()


@lru_cache(1)
def embedder_in(work: Path, recipe: BackboneConfig) -> Embedder:
    folder = folder_of(work, recipe)
    if not (folder / RECORD_FILE).exists():
        prepare_backbone(recipe.backbone, None, folder, recipe.rectangle or recipe.size)
    return Embedder(folder, recipe)


def outputs_of(images: list[Path], recipe: BackboneConfig, work: Path) -> list[dict[str, Floats]]:
    folder = folder_of(work, recipe)
    files = {image: folder / f"{hashlib.sha256(image.read_bytes()).hexdigest()}.npz" for image in images}
    if new := {file: image for image, file in files.items() if not file.exists()}:
        embedder = embedder_in(work, recipe)
        names = [EMBEDDING, FEATURES, *patch_outputs(embedder.outputs, for_detector=True)]

        def keep(file: Path) -> None:
            outputs = embedder.extract(pixels_of(new[file].read_bytes(), embedder.preprocessing), names)
            seen = dict(zip(KEPT_AS, outputs.values(), strict=True))
            unfinished = file.with_suffix(".part.npz")
            np.savez(unfinished, allow_pickle=False, **{n: v.astype(KEPT_AS[n]) for n, v in seen.items()})
            unfinished.rename(file)

        with ThreadPoolExecutor(cores()) as pool:
            list(pool.map(keep, new))
    return [dict(np.load(files[image])) for image in images]


class Photos:
    """A labelled set, in the order of its paths."""

    def __init__(self, examples: list[Example], root: Path, work: Path) -> None:
        examples = sorted(examples, key=lambda example: example.uri)
        self.name, self.work, self._examples = root.name, work, examples
        self.paths = [Path(example.uri) for example in examples]
        # Samples go by a hash of the name, which must not depend on where the set lies.
        self.rows = [Row(os.path.relpath(each.uri, root), each.label, 0, manifest="") for each in examples]
        classes, labels = np.unique([each.label for each in examples], return_inverse=True)
        _, families = np.unique([each.group or each.uri for each in examples], return_inverse=True)
        self.classes: list[str] = classes.tolist()
        self.whole = FeatureSet(TASK, len(classes), labels, families, {}, {})

    @cached_property
    def as_split_sees_them(self) -> FeatureSet:
        """With the usual pass's outputs, and with the families that a run would find."""
        data = self.data(DEFAULT_CONFIG, self.whole.all, self.whole.all[:0])
        labels, groups = [each.labels for each in self._examples], [each.group for each in self._examples]
        return replace(data, families=np.array(families_of(data.read(FEATURES, data.all), labels, groups)))

    def data(
        self, recipe: BackboneConfig, train: Indices, validation: Indices, patched: set[str] | None = None
    ) -> FeatureSet:
        rows, whole = np.r_[train, validation], self.whole
        seen = outputs_of([self.paths[row] for row in rows], recipe, self.work)
        stacked = {name: np.array([each[name] for each in seen]) for name in (EMBEDDING, FEATURES)}
        vectors = {name: (values[: len(train)], values[len(train) :]) for name, values in stacked.items()}
        patches = {
            new: seen[new][PATCHES].astype(np.float16, copy=False)
            for new, old in enumerate(rows)
            if patched is None or self.rows[old].uri in patched
        }
        earlier = {row: seen[row][EARLIER] for row in patches}
        labels, families = whole.labels[rows], whole.families[rows]
        return FeatureSet(TASK, whole.classes, labels, families, vectors, patches, earlier_patches=earlier)

    def pass_for(self, rows: Indices, settings: Settings) -> BackboneConfig:
        if not (recipes := candidate_configs(settings)):
            return settings.model.backbone_config
        uris = selection_sample([self.rows[row] for row in rows])
        sample = rows[[self.rows[row].uri in uris for row in rows]]

        def read(recipe: BackboneConfig) -> FeatureSet:
            extra = extra_images(recipe, [self.rows[row] for row in rows], uris)
            return self.data(recipe, sample, rows[[self.rows[row].uri in extra for row in rows]])

        return select_backbone(recipes, read, settings).kept


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("source", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--group", default="none")
    return parser


def read_photos(options: argparse.Namespace) -> Photos:
    root = options.source if options.source.is_dir() else options.source.parent
    with open_path(options.source, LabelSettings(group=options.group)) as reading:
        return Photos(reading.examples, root, options.work)
