"""A run's time and each job's peak memory as the dataset grows, with ResNet-18. Run it on an idle machine.

python -m benchmarks.scale FOLDER [--images 2000 20000]
"""

import argparse
import random
import tempfile
from pathlib import Path

from PIL import Image, ImageOps

from benchmarks.stack import megabytes, peak_memory, prepared_stack, profile, timed


def make_images(source: Path, folder: Path, count: int) -> Path:
    """Random crops of the photos, so that every image is new to the cache."""
    chance, photos = random.Random(count), sorted(source.glob("*/*"))
    for number in range(count):
        photo = photos[number % len(photos)]
        image = Image.open(photo)
        left, top, right, bottom = (chance.uniform(0, 0.2) * side for side in image.size * 2)
        image = image.crop((left, top, image.width - right, image.height - bottom))
        (folder / photo.parent.name).mkdir(parents=True, exist_ok=True)
        (ImageOps.mirror(image) if chance.random() < 0.5 else image).save(
            folder / photo.parent.name / f"{number}.jpg"
        )
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="photos in class folders")
    parser.add_argument("--images", type=int, nargs="+", default=[2_000, 20_000])
    options = parser.parse_args()
    settings = ("--set", "model.backbone=resnet18", "--set", "gate.min_accuracy=0")
    with tempfile.TemporaryDirectory() as name, prepared_stack(Path(name), "resnet18") as laptop:
        for count in options.images:
            folder = make_images(options.folder, Path(name, str(count)), count)
            with peak_memory(laptop) as peaks:
                seconds, run = timed(laptop, "run", folder, "--project", f"scale-{count}", *settings)
                laptop.idle()
            print(f"{count:,} images: {seconds:.0f} s ({profile(run, seconds)})", flush=True)
            print(f"  {megabytes(peaks)}", flush=True)


if __name__ == "__main__":
    main()
