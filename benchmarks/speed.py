"""nestling beside its baselines, back to back. Run it on an idle machine.

python -m benchmarks.speed FOLDER [--skip-finetune]
"""

import argparse
import hashlib
import json
import os
import random
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from botocore.config import Config
from botocore.exceptions import ClientError
from PIL import Image, ImageOps

from benchmarks.stack import prepared_stack, profile, timed
from nestling.core.datasets import SPLITS
from nestling.core.layout import RunKeys, S3Uri
from nestling.local.environment import HUGE_PAGES
from tests.e2e.laptop import Laptop

PROJECT, SPLITS_FILE = "speed", "splits.json"
PHOTOS, WARM_UP, CORRECTIONS = 200, 5, 10


def row(what: str, ours: str, theirs: str = "", ratio: float | None = None, note: str = "") -> None:
    print(f"| {what} | {ours} | {theirs} | {'' if ratio is None else f'{ratio:.2f}'} | {note} |", flush=True)


def baseline(*arguments: object, onednn: bool = True) -> tuple[float, Any]:
    began = time.perf_counter()
    command = [sys.executable, "-m", "benchmarks.baselines", *map(str, arguments)]
    # The allocator and TensorFlow are set as they are for the stack's own jobs.
    variables = HUGE_PAGES | {"NO_GCE_CHECK": "true", "TF_ENABLE_ONEDNN_OPTS": str(int(onednn))}
    printed = subprocess.check_output(command, env=os.environ | variables, text=True)
    return time.perf_counter() - began, json.loads(printed.splitlines()[-1])


def first_run(laptop: Laptop, folder: Path, scratch: Path) -> tuple[float, float]:
    """Returns its seconds and the bare script's, and leaves its split in `scratch` for the baselines."""
    first, run = timed(laptop, "run", folder, "--project", PROJECT)
    bucket = laptop.services.bucket
    files = {hashlib.sha256(file.read_bytes()).hexdigest(): str(file) for file in folder.glob("*/*")}
    lines = {split: bucket.open(RunKeys(run["id"]).split(split, ".jsonl")).iter_lines() for split in SPLITS}
    splits = {files[json.loads(line)["sha256"]]: split for split in SPLITS for line in lines[split]}
    (scratch / SPLITS_FILE).write_text(json.dumps(splits))
    graph = next(key for key in bucket.keys("cache/backbones/") if key.endswith(".onnx"))
    laptop.idle()
    bare, result = baseline("bare", bucket.download(graph, scratch / "graph"), scratch / SPLITS_FILE)
    ours = f"{first:.1f} s, {run['accuracy']:.1%}"
    row("first run", ours, f"{bare:.1f} s, {result['accuracy']:.1%}", first / bare, profile(run, first))
    return first, bare


def retraining(laptop: Laptop, folder: Path, scratch: Path, bare: float) -> None:
    """With the first version live, so that each run is also compared with that."""
    changed = shutil.copytree(folder, scratch / "changed", copy_function=shutil.copyfile)
    for made in (changed, *changed.iterdir()):
        made.chmod(0o755)
    files, classes = sorted(changed.glob("*/*")), sorted(changed.iterdir())

    def retrain(what: str) -> None:
        seconds, run = timed(laptop, "run", changed, "--project", PROJECT)
        jobs = ", ".join(step["name"] for step in run["steps"] if step["jobs"]) or "none"
        row(
            what,
            f"{seconds:.1f} s",
            f"{bare:.1f} s",
            seconds / bare,
            f"{profile(run, seconds)}; jobs: {jobs}",
        )

    for file in random.Random(0).sample(files, len(files) // 20):
        ImageOps.mirror(Image.open(file)).save(file.with_stem(f"new-{file.stem}"))
    retrain("5% new images")
    for file in random.Random(1).sample(files, CORRECTIONS):
        file.rename(classes[classes.index(file.parent) - 1] / file.name)
    retrain("label corrections")
    retrain("the same again")


def milliseconds(waits: Sequence[float]) -> list[float]:
    """The median and the 99th percentile."""
    return list(np.percentile(waits[WARM_UP:], [50, 99]) * 1000)


def serving(laptop: Laptop, photos: list[Path], scratch: Path) -> None:
    seconds, answer = timed(laptop, "approve", 1, "--project", PROJECT)
    (release,) = answer["releases"]
    row("approval to live", f"{seconds:.1f} s", note=f"{profile(release, seconds)}; {release['compiler']}")
    config = Config(retries={"total_max_attempts": 1}, max_pool_connections=100)
    runtime = laptop.clients.session.client(
        "sagemaker-runtime", endpoint_url=laptop.env["AWS_ENDPOINT_URL"], config=config
    )

    def ask(body: bytes) -> tuple[float, bool]:
        began = time.perf_counter()
        try:
            runtime.invoke_endpoint(EndpointName=answer["endpoint"], ContentType="image/jpeg", Body=body)[
                "Body"
            ].read()
        except ClientError:
            return time.perf_counter() - began, False
        return time.perf_counter() - began, True

    bodies = [photo.read_bytes() for photo in photos]
    waits, answered = zip(*map(ask, bodies), strict=True)
    assert all(answered)
    ours = milliseconds(waits)
    both = (baseline("saved_model", *photos[:100], onednn=onednn)[1]["seconds"] for onednn in (True, False))
    theirs = min(map(milliseconds, both))
    row(
        "one photo, p50 and p99",
        "{:.0f} and {:.0f} ms".format(*ours),
        "{:.0f} and {:.0f} ms".format(*theirs),
        theirs[0] / ours[0],
    )

    began = time.perf_counter()
    with ThreadPoolExecutor(8) as pool:
        errors = sum(not answered for _, answered in pool.map(ask, bodies))
    rate = len(bodies) / (time.perf_counter() - began)
    with tarfile.open(
        fileobj=laptop.services.bucket.open(S3Uri.parse(release["artifact"]).key), mode="r|gz"
    ) as archive:
        archive.extractall(scratch / "served", filter="data")
    bare = baseline("throughput", next((scratch / "served").glob("*.onnx")), *photos)[1]["per_second"]
    row("8 clients", f"{rate:.1f} a second", f"{bare:.1f} a second", rate / bare, f"{errors} errors")

    with ThreadPoolExecutor(100) as pool:
        refusals = [seconds for seconds, answered in pool.map(ask, bodies[:100]) if not answered]
    row(
        "100 requests at once",
        f"{len(refusals)} refused",
        note=f"the slowest in {max(refusals, default=0):.2f} s",
    )


def imports() -> None:
    def median(modules: str) -> float:
        script = f"import time; t = time.perf_counter(); import {modules}; print(time.perf_counter() - t)"
        return float(
            np.median([float(subprocess.check_output([sys.executable, "-c", script])) for _ in range(15)])
        )

    ours, theirs = median("functions.on_manifest"), median("boto3, aws_lambda_powertools")
    row("the trigger's imports", f"{ours * 1000:.0f} ms", f"{theirs * 1000:.0f} ms", ours / theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="JPEG photos in class folders")
    parser.add_argument("--skip-finetune", action="store_true", help="leave out the slowest baseline")
    options = parser.parse_args()
    folder = options.folder.resolve()
    print("| what | nestling | baseline | ratio | notes |\n|---|---|---|---|---|")
    imports()
    with tempfile.TemporaryDirectory() as name:
        with prepared_stack(scratch := Path(name), "dinov2-small") as laptop:
            first, bare = first_run(laptop, folder, scratch)
            serving(laptop, random.Random(0).sample(sorted(folder.glob("*/*")), PHOTOS), scratch)
            retraining(laptop, folder, scratch, bare)
        if not options.skip_finetune:
            seconds, result = baseline("finetune", scratch / SPLITS_FILE)
            row(
                "first run, beside fine-tuning",
                f"{first:.1f} s",
                f"{seconds:.0f} s, {result['accuracy']:.1%}",
                seconds / first,
            )


if __name__ == "__main__":
    main()
