"""Flips 5% of the labels, and counts the flipped ones at the top of the audit's list.

python -m benchmarks.flipped_labels DATASET...

DATASET is a copy of a run's dataset folder (train.npy, train.jsonl and so on), or an .npz file with the
arrays `embeddings` and `labels`.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np

from nestling.analysis.label_audit import Array, audit_labels, suspect_classes
from nestling.core.dataset.splits import SPLITS


def load(path: Path) -> tuple[Array, Array]:
    if path.is_file():
        with np.load(path) as arrays:
            return arrays["embeddings"], arrays["labels"]
    lines = [line for split in SPLITS for line in (path / f"{split}.jsonl").read_bytes().splitlines()]
    embeddings = np.concatenate([np.load(path / f"{split}.npy") for split in SPLITS])
    return embeddings, np.array([json.loads(line)["label"] for line in lines])


def measure(path: Path, seeds: int) -> None:
    embeddings, names = load(path)
    classes, labels = np.unique(names, return_inverse=True)
    started = time.perf_counter()
    clean = audit_labels(embeddings, labels, suspect_classes, seed=0)
    print(
        f"{path.name}: {embeddings.shape} in {time.perf_counter() - started:.2f} s; with no label flipped, "
        f"{len(clean.suspects)} suspects and {len(clean.outliers)} outliers"
    )
    count, shares = round(0.05 * len(labels)), []
    for seed in range(seeds):
        random = np.random.default_rng(seed)
        flipped = random.choice(len(labels), count, replace=False)
        noisy = labels.copy()
        noisy[flipped] = (noisy[flipped] + random.integers(1, len(classes), count)) % len(classes)
        listed = [
            suspect.index for suspect in audit_labels(embeddings, noisy, suspect_classes, seed=seed).suspects
        ]
        shares.append(np.isin(listed[:count], flipped).sum() / count)
        print(f"  seed {seed}: {len(listed)} listed; {shares[-1]:.0%} of the top {count} were flipped")
    print(f"  least {min(shares):.0%}, mean {np.mean(shares):.0%}, most {max(shares):.0%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="+", type=Path)
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args()
    for each in arguments.datasets:
        measure(each, arguments.seeds)
