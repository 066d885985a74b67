"""Five-fold accuracy of a run's choice of heads, with every object's photos in one fold.

python -m benchmarks.recipes SOURCE WORK [--group COLUMN] [--masks FOLDER]

SOURCE is what `nestling run` takes, and WORK a folder that keeps the backbone and its outputs. Each fold is
answered by the heads that the other four chose and fitted, as a run's train and validation do.
A mask is a PNG file with its image's name, and is bright where the class shows.
"""

import argparse
import math
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.ndimage import binary_dilation

from nestling.core.estimates import Estimate
from nestling.core.labels import Example, open_path
from nestling.core.recipes import PROBE
from nestling.core.settings.schema import Labels
from nestling.core.settings.training import Training
from nestling.core.statistics import effective_count
from training.backbones.embedder import Embedder
from training.backbones.export import prepare_backbone
from training.recipes.data import Data, Rows
from training.recipes.model import choose_model
from training.serving.images import Floats, decode, resize
from training.serving.outputs import EMBEDDING, FEATURES, PATCHES
from training.serving.sessions import cores
from training.tasks import TASKS

KEPT_AS = {EMBEDDING: np.float32, FEATURES: np.float16, PATCHES: np.float16}


def outputs_of(examples: list[Example], work: Path, name: str) -> dict[str, Floats]:
    files = {output: work / f"{name}-{output}.npy" for output in KEPT_AS}
    if not all(file.exists() for file in files.values()):
        if not (work / "backbone.json").exists():
            prepare_backbone(PROBE.backbone, None, work)
        embedder = Embedder(work)

        def look(example: Example) -> dict[str, Floats]:
            image = decode(Path(example.ref).read_bytes(), PROBE.size)
            return embedder.look(resize(image, embedder.preprocessing), list(KEPT_AS))

        with ThreadPoolExecutor(cores()) as pool:
            seen = list(pool.map(look, examples))
        for output, file in files.items():
            np.save(file, np.array([each[output] for each in seen], KEPT_AS[output]))
    return {output: np.load(file, mmap_mode="r") for output, file in files.items()}


def part_of(whole: Data, train: Rows, validation: Rows) -> Data:
    rows = np.r_[train, validation]
    vectors = {name: (values[train], values[validation]) for name, (values, _) in whole.vectors.items()}
    patches = {new: whole.patches[old] for new, old in enumerate(rows.tolist())}
    return Data(whole.task, whole.classes, whole.labels[rows], whole.families[rows], vectors, patches)


def on_the_mask(scores: Floats, mask: Path) -> bool:
    """Whether the hottest patch touches the mask, give or take one patch."""
    side = math.isqrt(len(scores))
    bright = Image.fromarray(np.float32(np.asarray(Image.open(mask).convert("L")) > 127))
    touched = np.asarray(bright.resize((side, side), Image.Resampling.BOX)) > 0
    return bool(binary_dilation(touched, np.ones((3, 3))).ravel()[scores.argmax()])


def measure(whole: Data, masks: dict[int, Path]) -> None:
    logits, kept, hits = np.empty((len(whole.all), whole.classes), np.float32), Counter[str](), []
    for held in whole.folds(whole.all):
        rest, test = whole.all[~held], whole.all[held]
        validation = whole.folds(rest)[0]
        with redirect_stdout(StringIO()):
            model = choose_model(part_of(whole, rest[~validation], rest[validation]), Training())
        parts, _ = model.on_both()
        logits[test] = whole.logits(parts, test)
        kept["+".join(model.chosen.candidates)] += 1
        for kernel in (part.kernel for part in parts if part.reads == PATCHES):
            hits += [
                on_the_mask(whole.patches[row] @ kernel[:, whole.labels[row]], masks[row])
                for row in test.tolist()
                if row in masks
            ]
    scores = whole.task.score(logits, whole.labels)
    print(f"accuracy {Estimate.of(scores.accuracy, effective_count(whole.families.tolist()))}")
    print(f"balanced accuracy {scores.balanced_accuracy:.1%}; heads kept: {dict(kept)}")
    if hits:
        print(f"the hottest patch is on the mask in {sum(hits)} of {len(hits)} images ({np.mean(hits):.1%})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--group", default="")
    parser.add_argument("--masks", type=Path)
    options = parser.parse_args()
    with open_path(options.source, Labels(group=options.group)) as reading:
        examples = sorted(reading.examples, key=lambda example: example.ref)
        name = (options.source if options.source.is_dir() else options.source.parent).name
        outputs = outputs_of(examples, options.work, name)
    classes, labels = np.unique([example.label for example in examples], return_inverse=True)
    _, families = np.unique([example.group or example.ref for example in examples], return_inverse=True)
    patches = dict(enumerate(outputs.pop(PATCHES)))
    vectors = {name: (values, values[:0]) for name, values in outputs.items()}
    files = (options.masks and options.masks / f"{Path(example.ref).stem}.png" for example in examples)
    masks = {row: file for row, file in enumerate(files) if file and file.exists()}
    measure(Data(TASKS["single-label"], len(classes), labels, families, vectors, patches), masks)


if __name__ == "__main__":
    main()
