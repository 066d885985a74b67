"""Compares fine-tuning with the default head, on the same test images. Run it on an idle machine.

python -m benchmarks.finetune IMAGES [--cells N] [--set key=value]...

IMAGES has a folder for each class, or is the word elpv. Fine-tuning goes first, so its time is that of a
whole first run, from the upload to the version.
"""

import argparse
import math
import tempfile
from pathlib import Path

import numpy as np
from scipy.stats import binomtest

from benchmarks.stack import megabytes, peak_memory, prepared_stack, profile, timed
from nestling.client.demo import download_cells, sample_cells
from nestling.client.progress import Terminal
from nestling.core.gate.statistics import Z_95
from nestling.core.storage.layout import RunKeys
from nestling.core.tasks.single_label.metrics import MulticlassPrediction
from tests.e2e.laptop import Laptop

# So large a test split can show a gain of a few points. No run is declined, whatever it scores.
SETTINGS = ["split.test=0.4", "gate.min_accuracy=0"]


def lay_out_elpv(folder: Path, cells: int) -> Path:
    for label, _, name, data in sample_cells(download_cells(Terminal()), cells):
        (folder / label).mkdir(parents=True, exist_ok=True)
        (folder / label / name).write_bytes(data)
    return folder


def mistakes(laptop: Laptop, images: Path, settings: list[str]) -> np.ndarray:
    """Makes a run, and returns whether it got each test image wrong."""
    with peak_memory(laptop) as peaks:
        seconds, run = timed(
            laptop, "run", images, "--project", "compared", *(f"--set={s}" for s in settings)
        )
    print(f"{' '.join(settings)}: {seconds:.0f} s ({profile(run, seconds)})")
    print(f"  {run['splits']}; {megabytes(peaks)}; warnings: {run['warnings']}", flush=True)
    predictions = laptop.services.bucket.read_lines(RunKeys(run["id"]).predictions, MulticlassPrediction)
    return np.array([each.predicted != each.label for each in sorted(predictions, key=lambda each: each.uri)])


def compare(head: np.ndarray, tuned: np.ndarray) -> None:
    """Bonett and Price's 95% interval for paired proportions, and McNemar's exact test."""
    fixed, broken, count = int((head & ~tuned).sum()), int((tuned & ~head).sum()), len(head)
    better, worse = (fixed + 1) / (count + 2), (broken + 1) / (count + 2)
    half = Z_95 * math.sqrt((better + worse - (better - worse) ** 2) / (count + 2))
    chance = binomtest(fixed, fixed + broken).pvalue if fixed + broken else 1
    print(
        f"Errors on {count} test images: head {head.sum()} ({head.mean():.1%}), "
        f"fine-tuned {tuned.sum()} ({tuned.mean():.1%}); {fixed} fixed, {broken} broken.\n"
        f"Accuracy gained: {100 * (fixed - broken) / count:.1f} points "
        f"({100 * (better - worse - half):.1f} to {100 * (better - worse + half):.1f}), p = {chance:.2g}. "
        f"Error cut by {1 - tuned.sum() / max(head.sum(), 1):.0%}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("--cells", type=int, default=500, help="elpv's images of each class, up to 715")
    parser.add_argument("--set", action="append", default=[], metavar="key=value")
    options = parser.parse_args()
    settings = [*SETTINGS, *options.set]
    with tempfile.TemporaryDirectory() as name, prepared_stack(Path(name), "dinov2-small") as laptop:
        images = options.images
        if images == Path("elpv"):
            images = lay_out_elpv(Path(name, "elpv"), options.cells)
        tuned = mistakes(laptop, images, [*settings, "training.mode=finetune"])
        compare(mistakes(laptop, images, settings), tuned)


if __name__ == "__main__":
    main()
