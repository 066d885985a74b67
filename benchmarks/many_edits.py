"""Measures what edits add to Plan's CPU time, on a large made-up manifest.

python -m benchmarks.many_edits [--rows N] [--edits N] [--repeats N]

Each measurement runs Plan's own code in a fresh process, on the simulation's in-memory AWS, so the network
and the parsing of S3's listings cost nothing. Edits do not add to those, so a stack shows a smaller share.
"""

import argparse
import gc
import hashlib
import tempfile
import time
from bisect import bisect_right
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks.million_rows import CLASSES, made_up_image, write_files
from nestling.core.dataset.edits import Edit
from nestling.core.runs.run import Run
from nestling.core.storage.documents import now
from nestling.pipeline.dataset import corrections
from nestling.pipeline.train import control
from nestling.pipeline.train.plan import make_plan
from tests.simulation.seams import pointed_at
from tests.simulation.world import World

PROJECT, PHOTOS = "survey", "a-bucket-of-photos"


def etag_of(key: str) -> str:
    return hashlib.md5(key.encode()).hexdigest()


def made_up_edit(row: int) -> Edit:
    """Nine in ten relabel an image, and the rest drop one."""
    key, name = made_up_image(row)
    drops = int(etag_of(key), 16) % 10 == 0
    return Edit(
        kind="drop" if drops else "label",
        uri=f"s3://{PHOTOS}/{key}",
        etags=(etag_of(key),),
        sha256=hashlib.sha256(key.encode()).hexdigest(),
        labels=() if drops else (f"species {(row // 2 + 1) % CLASSES}",),
        was=((name,),),
        by="arn:aws:sts::123456789012:assumed-role/Reviewer/session",
        time=now(),
    )


def plan_seconds(manifest: Path, rows: int, edits: int) -> tuple[float, int]:
    """The CPU seconds that a project's first Plan takes, and how many rows it keeps."""
    listing = [{"Key": key, "ETag": etag_of(key)} for key in sorted(made_up_image(r)[0] for r in range(rows))]
    world = World()
    list_own = world.s3.list_objects_v2

    def list_objects(Bucket: str, **request: str) -> object:
        if Bucket != PHOTOS:
            return list_own(Bucket, **request)
        start = bisect_right(listing, request.get("StartAfter", ""), key=lambda item: item["Key"])
        return {"Contents": listing[start : start + 1000], "IsTruncated": start + 1000 < rows}

    world.s3.list_objects_v2 = list_objects
    with pointed_at(world):
        services, key = world.services, f"manifests/{PROJECT}/a.manifest"
        run = Run.of(control.find_upload(services, key, services.bucket.put(key, manifest.read_bytes())))
        if edits:
            corrections.record(services, PROJECT, list(map(made_up_edit, range(0, rows, rows // edits))))
        gc.collect()
        started = time.process_time()
        _, kept = make_plan(services, run)
        return time.process_time() - started, len(kept)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--edits", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        write_files(Path(scratch), options.rows, PHOTOS)
        manifest, best = Path(scratch) / "a.manifest", {}
        for edits in (0, options.edits) * options.repeats:
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                seconds, kept = pool.submit(plan_seconds, manifest, options.rows, edits).result()
            best[edits] = min(seconds, best.get(edits, seconds))
            print(f"{edits:,} edits: {seconds:.1f} CPU s, {kept:,} of {options.rows:,} rows kept", flush=True)
    print(f"The edits add {best[options.edits] / best[0] - 1:.1%}.")


if __name__ == "__main__":
    main()
