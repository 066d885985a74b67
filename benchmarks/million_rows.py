"""Times reading large made-up label files, each in a process of its own.

python benchmarks/million_rows.py [--rows N]
"""

import argparse
import json
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Collection
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from nestling.core.labels.files import read_labels

CLASSES = 100


def made_up_image(row: int) -> tuple[str, str]:
    """Its key and its class. Neighbours share a class."""
    name = f"species {row // 2 % CLASSES}"
    return f"survey/{name}/photo-{row:08}.jpg", name


def write_files(
    folder: Path, rows: int, bucket: str = "a-bucket-of-photos", tested: Collection[int] = ()
) -> None:
    with (folder / "a.manifest").open("w") as manifest, (folder / "a.csv").open("w") as table:
        for row in range(rows):
            key, name = made_up_image(row)
            ref = f"s3://{bucket}/{key}"
            metadata = {
                "class-name": name,
                "job-name": "labeling-job/species",
                "confidence": 0.95,
                "type": "groundtruth/image-classification",
                "human-annotated": "yes",
                "creation-date": "2024-03-08T19:30:08.880289",
            }
            record = {"source-ref": ref, "species": row // 2 % CLASSES, "species-metadata": metadata}
            manifest.write(json.dumps(record | ({"split": "test"} if row in tested else {})) + "\n")
            table.write(f"{ref},{name}\n")


def read(path: Path) -> str:
    started = time.perf_counter()
    with path.open("rb") as stream:
        reading = read_labels(stream, path.name, base="s3://bucket")
    seconds, megabytes = time.perf_counter() - started, path.stat().st_size / 1e6
    return f"read {len(reading.examples):,} rows of {path.name} ({megabytes:.0f} MB): {seconds:.0f} s"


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
        for name in ("a.manifest", "a.csv"):
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                print(pool.submit(with_peak_memory, read, folder / name).result(), flush=True)


if __name__ == "__main__":
    main()
