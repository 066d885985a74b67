"""Made-up relatives of real photos: the frames of a video, and flips, turns and crops.

python -m benchmarks.made_up CLASS_FOLDERS OUT
"""

import argparse
import csv
import io
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance

Alteration = Callable[[Image.Image], Image.Image]


def _crop(image: Image.Image, share: float, x: float, y: float) -> Image.Image:
    """`share` of each side. `x` and `y` go from 0 at the top left to 1 at the bottom right."""
    left, top = x * (1 - share) * image.width, y * (1 - share) * image.height
    return image.crop((left, top, left + share * image.width, top + share * image.height))


def _tilt(image: Image.Image, degrees: float) -> Image.Image:
    return image.rotate(degrees, Image.Resampling.BICUBIC)


ALTERATIONS: dict[str, Alteration] = {
    "mirrored": lambda image: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
    "a quarter turn": lambda image: image.transpose(Image.Transpose.ROTATE_90),
    "upside down": lambda image: image.transpose(Image.Transpose.ROTATE_180),
    "tilted 15 degrees": lambda image: _tilt(image, 15),
    "cropped to 85%": lambda image: _crop(image, 0.85, 0.2, 0.8),
    "cropped to 65%": lambda image: _crop(image, 0.65, 0.6, 0.4),
}


def frames(image: Image.Image, count: int, seed: int) -> Iterator[Image.Image]:
    """A hand-held camera that wanders over the photo, zooming and tilting, as the light changes."""
    random = np.random.default_rng(seed)
    steps = random.normal(0, [0.04, 0.15, 0.15, 2, 0.04], (count, 5)).cumsum(axis=0)
    for zoom, x, y, tilt, light in steps:
        view = _crop(_tilt(image, tilt), 0.7 + 0.15 * np.sin(zoom / 0.15), *(0.5 + np.sin([x, y]) / 2))
        pixels = np.asarray(ImageEnhance.Brightness(view).enhance(1 + 0.3 * np.sin(light / 0.3)))
        noisy = (pixels + random.normal(0, 4, pixels.shape)).clip(0, 255).astype(np.uint8)
        file = io.BytesIO()
        Image.fromarray(noisy).save(file, "JPEG", quality=70)
        yield Image.open(file)


def write(source: Path, out: Path, altered: int, filmed: int) -> None:
    """Copies class folders, and adds relatives of some of the photos. `labels.csv` names the objects."""
    photos = sorted(source.glob("*/*.jpg"))
    out.mkdir(parents=True)
    with (out / "labels.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["image", "label", "object"])
        for turn, number in enumerate(np.random.default_rng(0).permutation(len(photos)).tolist()):
            image = Image.open(photos[number]).convert("RGB")
            shots = [image]
            if turn < altered:
                shots += [alter(image) for alter in ALTERATIONS.values()]
            elif turn < altered + filmed:
                shots += frames(image, 30, number)
            for shot, each in enumerate(shots):
                each.save(out / f"{number}-{shot}.jpg", quality=92)
                table.writerow([f"{number}-{shot}.jpg", photos[number].parent.name, number])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--altered", type=int, default=18)
    parser.add_argument("--filmed", type=int, default=6)
    write(**vars(parser.parse_args()))
