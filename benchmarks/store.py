"""The rows of benchmarks.speed about new heads, whole folders, and what a stack writes to the disk.

Each function takes a project whose version 1 is live, the folder that it was trained on, and the seconds that
the bare script took. `approve_new_heads` needs a pending version too, and the others may follow it.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path

import psutil

from benchmarks.comparing import Table, baseline
from benchmarks.stack import profile, timed
from nestling.core.storage.layout import S3Uri
from tests.e2e.laptop import Laptop

PHOTOS = 1000
# How often the template's schedules call each function in an hour.
SCHEDULED = {"sweep": 12, "watch": 4}
QUIET_SECONDS = 60


def approve_new_heads(laptop: Laptop, project: str, folder: Path, table: Table, bare_seconds: float) -> None:
    seconds, approval = timed(laptop, "approve", "latest", "--project", project)
    (release,) = approval["releases"]
    times = f"{seconds:.1f} s", f"{bare_seconds:.1f} s"
    table.add("approval to live, with new heads", *times, seconds / bare_seconds, profile(release, seconds))


def predict_folder(laptop: Laptop, project: str, folder: Path, table: Table, bare_seconds: float) -> None:
    """Whole commands, with their start and their decoding, against ONNX Runtime on decoded photos."""
    with tempfile.TemporaryDirectory() as name:
        (photos := Path(name, "photos")).mkdir()
        for number, photo in enumerate(islice(cycle(sorted(folder.glob("*/*"))), PHOTOS)):
            shutil.copyfile(photo, photos / f"{number}{photo.suffix}")
        seconds, answer = timed(laptop, "predict", photos, "--project", project)
        assert len(answer["predictions"]) == PHOTOS
        laptop("export", answer["version"], "--project", project, "-o", export := Path(name, "export"))
        began = time.perf_counter()
        subprocess.check_output([sys.executable, export / "predict.py", photos])
        took = {"`nestling predict`": seconds, "an export's `predict.py`": time.perf_counter() - began}
        bare = baseline("throughput", export / "model.onnx", *sorted(photos.iterdir())[:300])[1]["per_second"]
    for what, rate in ((what, PHOTOS / seconds) for what, seconds in took.items()):
        table.add(f"{what} on {PHOTOS:,} photos", f"{rate:.1f} a second", f"{bare:.1f} a second", rate / bare)


def version_bytes(laptop: Laptop, project: str, folder: Path, table: Table, bare_seconds: float) -> None:
    """What a run and its release add to the home's data, MLflow's included, and what they would add to S3."""
    name, bucket = ("--project", project), laptop.services.bucket

    def stored() -> tuple[int, int]:
        laptop.idle()
        files = [path.stat() for path in (laptop.home / "data").rglob("*") if path.is_file()]
        on_disk = sum({file.st_ino: file.st_blocks * 512 for file in files}.values())
        return on_disk, sum(version["Size"] for version in bucket.versions(""))

    def release(what: str, *command: object) -> int:
        before = stored()
        run = laptop(*command, *name, status=None)
        if run["status"] == "declined":
            run = laptop("register", run["id"], "--reason", "a benchmark")
        laptop("approve", run["version"], *name)
        on_disk, in_s3 = (after - earlier for after, earlier in zip(stored(), before, strict=True))
        head = bucket.head(S3Uri.parse(laptop.services.runs.get(run["id"]).require_model()).key)
        assert head
        size = head["ContentLength"]
        sizes = f"{on_disk / 1e6:.1f} MB", f"the model: {size / 1e6:.1f} MB"
        table.add(f"bytes that {what} adds", *sizes, on_disk / size, f"{in_s3 / size:.2f} as S3 counts them")
        return int(run["version"])

    laptop("correct", min(folder.glob("*/*")), "--drop", *name)
    version = release("a version with new heads", "run")
    release("a new policy", "policy", version, "--set", "decision.min_precision=0.8")


def idle_writes(laptop: Laptop, project: str, folder: Path, table: Table, bare_seconds: float) -> None:
    """An hour's scheduled calls, played in a minute, and a quiet minute counted sixty times. Linux only."""
    laptop.idle()
    stack = psutil.Process(laptop("up")["pid"])

    def written() -> int:
        """A process's count takes in those of its children as they end."""
        total = 0
        for process in (stack, *stack.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                total += process.io_counters().write_bytes
        return total

    def during(action: Callable[[], object]) -> int:
        before = written()
        action()
        return written() - before

    def call(times: dict[str, int]) -> None:
        for function in (function for function, count in times.items() for _ in range(count)):
            laptop.clients["lambda"].invoke(FunctionName=f"nestling-{function}", Payload=b"{}")
            time.sleep(3)  # So that each call's logs, metrics and snapshot are written on their own.

    call(dict.fromkeys(SCHEDULED, 1))  # A function's first call compiles its bytecode.
    hour = during(lambda: call(SCHEDULED)) + 3600 // QUIET_SECONDS * during(lambda: time.sleep(QUIET_SECONDS))
    table.add("bytes that an idle stack writes in an hour", f"{hour / 1e6:.2f} MB", "10 MB", hour / 1e7)
