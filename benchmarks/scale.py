"""A run's time and each job's peak memory as the dataset grows, with ResNet-18. Run it on an idle machine.

python -m benchmarks.scale FOLDER [--images 2000 20000]
"""

import argparse
import random
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from PIL import Image, ImageOps

from benchmarks.stack import prepared_stack, profile, timed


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


@contextmanager
def peak_memory(pid: int) -> Iterator[dict[str, int]]:
    """The largest resident size of each job of the stack, sampled ten times a second."""
    peaks: dict[str, int] = {}
    done = threading.Event()

    def sample() -> None:
        while not done.wait(0.1):
            for process in psutil.Process(pid).children(recursive=True):
                with suppress(psutil.Error):
                    for job in (
                        word for word in process.cmdline() if word.startswith(("training.", "train.py"))
                    ):
                        peaks[job] = max(peaks.get(job, 0), process.memory_info().rss)

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield peaks
    finally:
        done.set()
        thread.join()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="photos in class folders")
    parser.add_argument("--images", type=int, nargs="+", default=[2_000, 20_000])
    options = parser.parse_args()
    settings = ("--set", "model.backbone=resnet18", "--set", "gate.min_accuracy=0")
    with tempfile.TemporaryDirectory() as name, prepared_stack(Path(name), "resnet18") as laptop:
        for count in options.images:
            folder = make_images(options.folder, Path(name, str(count)), count)
            with peak_memory(timed(laptop, "up")[1]["pid"]) as peaks:
                seconds, run = timed(laptop, "run", folder, "--project", f"scale-{count}", *settings)
            memory = ", ".join(f"{job} {size / 1e6:.0f} MB" for job, size in peaks.items())
            print(f"{count:,} images: {seconds:.0f} s ({profile(run, seconds)}); {memory}", flush=True)


if __name__ == "__main__":
    main()
