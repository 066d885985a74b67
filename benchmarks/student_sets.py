"""The student benchmark's sets, each split by its true families, and a made-up set of printed digits."""

import csv
from dataclasses import dataclass
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from nestling.analysis.arrays import Indices
from training.tasks import TASKS
from training.tasks.task import Labels, TrainingTask

# A mirror or a turn makes some of these look like others.
DIGITS = "235689"
OBJECTS, SHOTS = 168, 6


@dataclass(frozen=True)
class LabelledSet:
    paths: list[Path]
    classes: list[str]
    task: TrainingTask
    labels: Labels
    families: Labels

    def splits(self, fold: int = 0) -> dict[str, Indices]:
        """Of each class's families, 20% are for the test, 15% for validation and the rest for training.

        Each family is in the test split of one of the five folds.
        """
        _, first, family = np.unique(self.families, return_index=True, return_inverse=True)
        order = np.lexsort(
            (np.random.default_rng(0).random(len(first)), self.task.strata(self.labels)[first])
        )
        turn = (np.argsort(order)[family] + fold) % 20
        test, validation = turn % 5 == 0, np.isin(turn, (2, 8, 14))
        masks = {"train": ~test & ~validation, "validation": validation, "test": test}
        return {name: np.flatnonzero(mask) for name, mask in masks.items()}


def load(source: Path) -> LabelledSet:
    """Class folders, a `labels.csv` of image, label and family, or a `one-hot.csv` of tags."""
    if (source / "one-hot.csv").exists():
        (_, *classes), *rows = csv.reader((source / "one-hot.csv").read_text().splitlines())
        tags = np.array([row[1:] for row in rows], np.int8)
        paths = [source / row[0] for row in rows]
        return LabelledSet(paths, classes, TASKS["multi-label"], tags, np.arange(len(rows)))
    if (source / "labels.csv").exists():
        _, *rows = csv.reader((source / "labels.csv").read_text().splitlines())
    else:
        rows = [[str(path), path.parent.name, str(path)] for path in sorted(source.glob("*/*.jpg"))]
    names, labels = np.unique([row[1] for row in rows], return_inverse=True)
    _, families = np.unique([row[2] for row in rows], return_inverse=True)
    paths = [source / row[0] for row in rows]
    return LabelledSet(paths, names.tolist(), TASKS["single-label"], labels, families)


def write_digits(backgrounds: Path, out: Path) -> None:
    """Small photos of tokens that differ in shape, colour and type, whose class is the digit on them."""
    rng, photos = np.random.default_rng(0), sorted(backgrounds.rglob("*.jpg"))
    fonts = sorted(Path(matplotlib.get_data_path(), "fonts/ttf").glob("DejaVu*Bold*.ttf"))
    out.mkdir(parents=True)
    lines = ["image,label,token"]
    for number in range(OBJECTS):
        digit, token = DIGITS[number % len(DIGITS)], Image.new("RGBA", (128, 128))
        colours = [tuple(rng.integers(low, low + 110, 3).tolist()) for low in rng.permutation([0, 145])]
        pen, font = ImageDraw.Draw(token), ImageFont.truetype(fonts[rng.integers(len(fonts))], 40)
        pen.regular_polygon((64, 64, 60), int(rng.integers(4, 9)), int(rng.integers(90)), colours[0])
        pen.text((64, 64), digit, colours[1], font, "mm")
        for shot in range(SHOTS):
            with Image.open(photos[rng.integers(len(photos))]) as background:
                photo = background.convert("RGB").resize((192, 192))
            side = int(rng.integers(90, 140))
            seen = token.rotate(rng.uniform(-30, 30), Image.Resampling.BICUBIC).resize((side, side))
            left, top = rng.integers(192 - side, size=2).tolist()
            photo.paste(seen, (left, top), seen)
            photo = photo.filter(ImageFilter.GaussianBlur(rng.uniform(0, 1.5))).resize((96, 96))
            photo.save(out / f"{number}-{shot}.jpg", quality=75)
            lines.append(f"{number}-{shot}.jpg,{digit},{number}")
    (out / "labels.csv").write_text("\n".join(lines))
