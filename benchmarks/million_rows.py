"""Times reading and splitting a large made-up dataset. Each step runs in a process of its own.

python benchmarks/million_rows.py [--rows N]
"""

import argparse
import hashlib
import json
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from nestling.core.labels import read_labels

CLASSES = 100


def write_files(folder: Path, rows: int) -> None:
    with (folder / "a.manifest").open("w") as manifest, (folder / "a.csv").open("w") as table:
        for row in range(rows):
            name = f"species {row % CLASSES}"
            ref = f"s3://a-bucket-of-photos/survey/{name}/photo-{row:08}.jpg"
            metadata = {
                "class-name": name,
                "job-name": "labeling-job/species",
                "confidence": 0.95,
                "type": "groundtruth/image-classification",
                "human-annotated": "yes",
                "creation-date": "2024-03-08T19:30:08.880289",
            }
            record = {"source-ref": ref, "species": row % CLASSES, "species-metadata": metadata}
            manifest.write(json.dumps(record) + "\n")
            table.write(f"{ref},{name}\n")


def read(path: Path) -> str:
    started = time.perf_counter()
    with path.open("rb") as stream:
        reading = read_labels(stream, path.name, base="s3://bucket")
    seconds, megabytes = time.perf_counter() - started, path.stat().st_size / 1e6
    return f"read {len(reading.examples):,} rows of {path.name} ({megabytes:.0f} MB): {seconds:.0f} s"


def split(rows: int, ledger_path: Path) -> str:
    """Fingerprints are random, except that one in 100 is its neighbour's with 8% of the signs changed."""
    # Imported here, so that reading is measured without NumPy, as it runs in Lambda.
    import numpy as np

    from nestling.core.settings.schema import Split
    from nestling.core.splits.assign import Item, assign
    from nestling.core.splits.fingerprints import SIZE
    from nestling.core.splits.ledger import Ledger

    random, names = np.random.default_rng(0), [f"species {number}" for number in range(CLASSES)]
    items: list[Item] = []
    for row in range(rows):
        label, fingerprint = names[row // 2 % CLASSES], random.bytes(SIZE)
        if row % 100 == 1:
            flips = np.packbits(np.pad(random.random(1024) < 0.08, (0, 8 * SIZE - 1024)))
            fingerprint = (np.frombuffer(items[-1].fingerprint, np.uint8) ^ flips).tobytes()
        items.append(Item(hashlib.sha256(str(row).encode()).hexdigest(), label, fingerprint))
    started = time.perf_counter()
    ledger = Ledger.from_bytes(ledger_path.read_bytes()) if ledger_path.exists() else Ledger.empty()
    result = assign(items, ledger, Split())
    if result.changed:
        ledger_path.write_bytes(result.ledger.to_bytes())
    found = sum(finding.kind == "near_duplicate" for finding in result.findings)
    return (
        f"split {rows:,} images, {len(ledger):,} of them known: {time.perf_counter() - started:.0f} s, "
        f"{found:,} of {len(range(1, rows, 100)):,} copies found, "
        f"ledger {ledger_path.stat().st_size / 1e6:.0f} MB"
    )


def with_peak_memory(step: Callable[..., str], *arguments: object) -> str:
    outcome = step(*arguments)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return f"{outcome}, {time.process_time():.0f} CPU s in all, peak memory {peak / 1e6:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_files(folder, rows)
        reads = [(read, folder / "a.manifest"), (read, folder / "a.csv")]
        splits = [(split, rows * 95 // 100, folder / "ledger"), (split, rows, folder / "ledger")]
        for step in [*reads, *splits]:
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                print(pool.submit(with_peak_memory, *step).result(), flush=True)


if __name__ == "__main__":
    main()
