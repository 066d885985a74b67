"""Five-fold accuracy of a run's choice of recipe, with every object's photos in one fold.

python -m benchmarks.recipes SOURCE WORK [--prefer WHAT] [--group COLUMN] [--masks FOLDER]

SOURCE is what `nestling run` takes, and WORK a folder that keeps the backbones and each image's outputs. Each
fold is answered by the pass and the heads that the other four chose and fitted, as a run's train and
validation do. A mask is a PNG file with its image's name, and is bright where the class shows.
"""

import argparse
import hashlib
import math
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from functools import lru_cache
from io import StringIO
from pathlib import Path
from statistics import fmean
from typing import get_args

import numpy as np
from PIL import Image
from scipy.ndimage import binary_dilation

from nestling.core.estimates import Estimate
from nestling.core.labels import Example, open_path
from nestling.core.passes import pass_sample, passes_for
from nestling.core.patches import patch_sample
from nestling.core.recipes import Preference, Recipe
from nestling.core.rows import Row
from nestling.core.settings import Settings, resolve
from nestling.core.settings.schema import Labels
from nestling.core.statistics import effective_count
from nestling.core.tasks.single_label.metrics import score
from training.backbones.embedder import Embedder
from training.backbones.export import prepare_backbone
from training.backbones.prepared import RECORD_FILE
from training.recipes.data import Data, Rows
from training.recipes.model import choose_model
from training.recipes.passes import choose_pass
from training.serving.images import Floats, pixels_of
from training.serving.outputs import EMBEDDING, FEATURES, PATCHES
from training.serving.sessions import cores
from training.tasks import TASKS

KEPT_AS = {EMBEDDING: np.float32, FEATURES: np.float16, PATCHES: np.float16}
TASK = TASKS["single-label"]


@lru_cache(1)
def embedder_in(folder: Path, recipe: Recipe) -> Embedder:
    if not (folder / RECORD_FILE).exists():
        prepare_backbone(recipe.backbone, None, folder, recipe.size)
    return Embedder(folder, recipe)


def outputs_of(images: list[Path], recipe: Recipe, work: Path) -> list[dict[str, Floats]]:
    folder = work / f"{recipe.backbone}-{recipe.size}"
    files = {image: folder / f"{hashlib.sha256(image.read_bytes()).hexdigest()}.npz" for image in images}
    if new := {file: image for image, file in files.items() if not file.exists()}:
        embedder = embedder_in(folder, recipe)

        def keep(file: Path) -> None:
            seen = embedder.look(pixels_of(new[file].read_bytes(), embedder.preprocessing), list(KEPT_AS))
            unfinished = file.with_suffix(".part.npz")
            np.savez(unfinished, allow_pickle=False, **{n: v.astype(KEPT_AS[n]) for n, v in seen.items()})
            unfinished.rename(file)

        with ThreadPoolExecutor(cores()) as pool:
            list(pool.map(keep, new))
    return [dict(np.load(files[image])) for image in images]


class Photos:
    """A labelled set, in the order of its paths."""

    def __init__(self, examples: list[Example], root: Path, work: Path) -> None:
        examples = sorted(examples, key=lambda example: example.ref)
        self.paths, self._work = [Path(example.ref) for example in examples], work
        # Samples go by a hash of the name, which must not depend on where the set lies.
        self.rows = [Row(os.path.relpath(each.ref, root), each.label, "", 0) for each in examples]
        classes, labels = np.unique([each.label for each in examples], return_inverse=True)
        _, families = np.unique([each.group or each.ref for each in examples], return_inverse=True)
        self.whole = Data(TASK, len(classes), labels, families, {}, {})

    def data(self, recipe: Recipe, train: Rows, validation: Rows, patched: set[str] | None = None) -> Data:
        rows, whole = np.r_[train, validation], self.whole
        seen = outputs_of([self.paths[row] for row in rows], recipe, self._work)
        stacked = {name: np.array([each[name] for each in seen]) for name in (EMBEDDING, FEATURES)}
        vectors = {name: (values[: len(train)], values[len(train) :]) for name, values in stacked.items()}
        patches = {
            new: seen[new][PATCHES].astype(np.float16, copy=False)
            for new, old in enumerate(rows)
            if patched is None or self.rows[old].uri in patched
        }
        return Data(TASK, whole.classes, whole.labels[rows], whole.families[rows], vectors, patches)

    def pass_for(self, rows: Rows, settings: Settings) -> Recipe:
        if not (recipes := passes_for(settings)):
            return settings.model.recipe
        uris = pass_sample([self.rows[row] for row in rows])
        sample = rows[[self.rows[row].uri in uris for row in rows]]
        return choose_pass(recipes, lambda recipe: self.data(recipe, sample, sample[:0]), settings).kept


def on_the_mask(scores: Floats, mask: Path) -> bool:
    """Whether the hottest patch touches the mask, give or take one patch."""
    side = math.isqrt(len(scores))
    bright = Image.fromarray(np.float32(np.asarray(Image.open(mask).convert("L")) > 127))
    touched = np.asarray(bright.resize((side, side), Image.Resampling.BOX)) > 0
    return bool(binary_dilation(touched, np.ones((3, 3))).ravel()[scores.argmax()])


def measure(photos: Photos, settings: Settings, masks: dict[int, Path]) -> None:
    whole, hits = photos.whole, dict[int, bool]()
    answers = np.empty_like(whole.labels)
    for held in whole.folds(whole.all):
        rest, test = whole.all[~held], whole.all[held]
        validation = whole.folds(rest)[0]
        with redirect_stdout(StringIO()):
            recipe = photos.pass_for(rest, settings)
            data = photos.data(recipe, rest[~validation], rest[validation], patch_sample(photos.rows, recipe))
            model = choose_model(data, settings.training)
        parts, unseen = model.on_both()[0], photos.data(recipe, test, test[:0])
        answers[test] = unseen.logits(parts, unseen.all).argmax(axis=1)
        right = np.mean(answers[test] == unseen.labels)
        print(f"{recipe}, {' + '.join(model.chosen.candidates)}: {right:.1%}", flush=True)
        for kernel in (part.kernel for part in parts if part.reads == PATCHES):
            hits |= {
                row: on_the_mask(unseen.patches[at] @ kernel[:, unseen.labels[at]], masks[row])
                for at, row in enumerate(test.tolist())
                if row in masks
            }
    pairs = [(str(label), str(answer)) for label, answer in zip(whole.labels, answers, strict=True)]
    scores = score(pairs, whole.families.tolist())
    print(f"accuracy {scores.accuracy}\nbalanced accuracy {scores.balanced_accuracy}")
    if hits:
        share = Estimate.of(fmean(hits.values()), effective_count(whole.families[list(hits)].tolist()))
        print(f"the hottest patch is on the mask for {share} of {len(hits)} images, of {len(masks)} with one")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--prefer", choices=get_args(Preference), default="balanced")
    parser.add_argument("--group", default="")
    parser.add_argument("--masks", type=Path)
    options = parser.parse_args()
    root = options.source if options.source.is_dir() else options.source.parent
    with open_path(options.source, Labels(group=options.group)) as reading:
        photos = Photos(reading.examples, root, options.work)
        files = (options.masks and options.masks / f"{path.stem}.png" for path in photos.paths)
        masks = {row: file for row, file in enumerate(files) if file and file.exists()}
        measure(photos, resolve({"model": {"prefer": options.prefer}}), masks)


if __name__ == "__main__":
    main()
