"""Measures near-duplicate detection: how many altered copies it finds, and what else it links.

python benchmarks/duplicates.py FOLDER...
"""

import argparse
import io
import random
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance

from nestling.analysis.splits.duplicates import fingerprint, near_duplicates
from nestling.core.labels.locating import IMAGE_SUFFIXES


def jpeg(image: Image.Image, quality: int = 75) -> Image.Image:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return Image.open(file)


def scaled(image: Image.Image, factor: float) -> Image.Image:
    return image.resize(
        (round(image.width * factor), round(image.height * factor)), Image.Resampling.BILINEAR
    )


def exposed(image: Image.Image, factor: float) -> Image.Image:
    return ImageEnhance.Brightness(image).enhance(factor)


def cropped(image: Image.Image, share: float) -> Image.Image:
    x, y = round(image.width * share), round(image.height * share)
    return image.crop((x, y, image.width - x, image.height - y))


ALTERATIONS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "JPEG quality 30": lambda image: jpeg(image, 30),
    "half size, quality 60": lambda image: jpeg(scaled(image, 0.5), 60),
    "quarter size": lambda image: jpeg(scaled(image, 0.25)),
    "brightness x 0.5": lambda image: jpeg(exposed(image, 0.5)),
    "brightness x 1.15": lambda image: jpeg(exposed(image, 1.15)),
    "brightness x 1.4": lambda image: jpeg(exposed(image, 1.4)),
    "gamma 0.6": lambda image: jpeg(image.point(lambda value: 255 * (value / 255) ** 0.6)),
    "60% size, x 1.25, quality 50": lambda image: jpeg(exposed(scaled(image, 0.6), 1.25), 50),
    "1% cropped from each side": lambda image: jpeg(cropped(image, 0.01)),
}


def opened(path: Path) -> Image.Image:
    with Image.open(path) as image:
        return image.convert("RGB")


def links(prints: list[bytes]) -> set[tuple[int, int]]:
    table = np.frombuffer(b"".join(prints), np.uint8).reshape(len(prints), -1)
    return {(first, second) for first, second in near_duplicates(table).tolist()}


def measure(folder: Path, copies: int, seed: int) -> None:
    paths = sorted(path for path in folder.rglob("*") if path.suffix.lower() in IMAGE_SUFFIXES)
    prints = [fingerprint(opened(path)) for path in paths]
    linked = sorted(links(prints))
    print(f"{folder}: {len(paths):,} images, {len(linked)} pairs linked before any copy is added")
    for first, second in linked[:10]:
        print(f"    {paths[first].relative_to(folder)}  {paths[second].relative_to(folder)}")
    chosen = random.Random(seed).sample(range(len(paths)), min(copies, len(paths)))
    for name, alter in ALTERATIONS.items():
        found = links(prints + [fingerprint(alter(opened(paths[at]))) for at in chosen])
        hits = sum((original, copy) in found for copy, original in enumerate(chosen, len(paths)))
        print(f"  {name:30} {hits} of {len(chosen)} found")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--copies", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    for each in arguments.folders:
        measure(each, arguments.copies, arguments.seed)
