"""Flips 5% of the labels, and counts the flipped ones at the top of the audit's list.

python -m benchmarks.flipped_labels FILE.npz, where the file holds the arrays `embeddings` and `labels`
"""

import argparse
import time
from pathlib import Path

import numpy as np

from training.audit import audit


def measure(path: Path, seeds: int) -> None:
    with np.load(path) as arrays:
        embeddings = arrays["embeddings"]
        classes, labels = np.unique(arrays["labels"], return_inverse=True)
    started = time.perf_counter()
    clean = audit(embeddings, labels, seed=0)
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
        listed = [suspect.index for suspect in audit(embeddings, noisy, seed=seed).suspects]
        shares.append(np.isin(listed[:count], flipped).sum() / count)
        print(f"  seed {seed}: {len(listed)} listed; {shares[-1]:.0%} of the top {count} were flipped")
    print(f"  least {min(shares):.0%}, mean {np.mean(shares):.0%}, most {max(shares):.0%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args()
    for each in arguments.files:
        measure(each, arguments.seeds)
