"""Five-fold accuracy of a run's choice of recipe, with every object's photos in one fold.

python -m benchmarks.recipes SOURCE WORK [--prefer WHAT] [--group COLUMN] [--masks FOLDER]

SOURCE is what `nestling run` takes, and WORK a folder that keeps the backbones and each image's outputs. Each
fold is answered by the pass and the heads that the other four chose and fitted, as a run's train and
validation do. A mask is a PNG file with its image's name, and is bright where the class shows.
"""

import math
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from statistics import fmean
from typing import get_args

import numpy as np
from PIL import Image
from scipy.ndimage import binary_dilation

from benchmarks.photos import Photos, arguments, read_photos
from nestling.core.dataset.patches import patch_sample
from nestling.core.gate.statistics import Estimate, effective_sample_size
from nestling.core.models.backbones import Preference
from nestling.core.settings import Settings, resolve
from nestling.core.tasks.single_label.metrics import score
from nestling.serving.images import Floats
from nestling.serving.outputs import PATCHES
from training.heads.probe import LinearProbe
from training.heads.selection import select_heads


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
            probe = LinearProbe(data, smoothing=settings.training.label_smoothing)
            selected, _ = select_heads(data, probe, settings.training.seed)
        heads, unseen = selected.reweighted(data).fit(data.all), photos.data(recipe, test, test[:0])
        answers[test] = unseen.logits(heads, unseen.all).argmax(axis=1)
        right = np.mean(answers[test] == unseen.labels)
        print(f"{recipe}, {' + '.join(selected.trainers)}: {right:.1%}", flush=True)
        for kernel in (head.kernel for head in heads if head.input_name == PATCHES):
            hits |= {
                row: on_the_mask(unseen.patches[at] @ kernel[:, unseen.labels[at]], masks[row])
                for at, row in enumerate(test.tolist())
                if row in masks
            }
    pairs = [(str(label), str(answer)) for label, answer in zip(whole.labels, answers, strict=True)]
    scores = score(pairs, whole.families.tolist())
    print(f"accuracy {scores.accuracy}\nbalanced accuracy {scores.balanced_accuracy}")
    if hits:
        share = Estimate.of(fmean(hits.values()), effective_sample_size(whole.families[list(hits)].tolist()))
        print(f"the hottest patch is on the mask for {share} of {len(hits)} images, of {len(masks)} with one")


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--prefer", choices=get_args(Preference), default="balanced")
    parser.add_argument("--masks", type=Path)
    options = parser.parse_args()
    photos = read_photos(options)
    files = (options.masks and options.masks / f"{path.stem}.png" for path in photos.paths)
    masks = {row: file for row, file in enumerate(files) if file and file.exists()}
    measure(photos, resolve({"model": {"prefer": options.prefer}}), masks)


if __name__ == "__main__":
    main()
