"""nestling beside its baselines, back to back. Run it on an idle machine.

python -m benchmarks.speed FOLDER [--easy FOLDER] [--repeats 3] [--runs-only] [--serving] [--finetune]

Each time is that of a whole command, on a stack that is up, with its backbones prepared. The fork server has
done its imports, as it has within ten minutes of any job. A row gives what it holds, and what they cost.
"""

import argparse
import hashlib
import json
import random
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from PIL import Image, ImageOps

from benchmarks import store
from benchmarks.comparing import Table, Target, baseline
from benchmarks.serving import Live
from benchmarks.stack import prepared_stack, profile, timed
from nestling.core.dataset.splits import SPLITS
from nestling.core.models.backbones import DEFAULT_CONFIG
from nestling.core.storage import layout
from nestling.core.storage.layout import RunKeys
from tests.e2e.laptop import Laptop

PHOTOS, CORRECTIONS = 200, 10
SPEED = ("--set", "model.prefer=speed")
TARGETS = {
    "first run with speed": Target(0.5, needs_accuracy=True),
    "first run": Target(1.15),
    "retrain after 5% new images": Target(0.15),
    f"retrain after {CORRECTIONS} corrections": Target(0.1),
    "approval to live, with new heads": Target(0.1),
    "`nestling predict`": Target(0.85, is_floor=True),
    "an export's `predict.py`": Target(0.85, is_floor=True),
    "bytes that a version": Target(2),
    "bytes that a new policy": Target(0.1),
    "bytes that an idle stack": Target(1),
}


class Project:
    """A first run and the bare script on one folder, and then what is measured against those."""

    def __init__(self, laptop: Laptop, folder: Path, scratch: Path, table: Table, *settings: str) -> None:
        self._laptop, self._folder, self._scratch, self._table = laptop, folder, scratch, table
        self._name, self._suffix = ("--project", scratch.name), " with speed" if settings else ""
        scratch.mkdir()
        self._seconds, self._run = timed(laptop, "run", folder, *self._name, *settings)
        self._splits = self._write_splits()
        graph = laptop.services.bucket.download(
            layout.backbone_graph(DEFAULT_CONFIG.backbone_key()), scratch / "graph"
        )
        laptop.idle()
        self._bare, result = baseline("bare", graph, self._splits)
        table.add(
            f"first run{self._suffix}",
            f"{self._seconds:.1f} s, {self._run['accuracy']:.1%}",
            f"{self._bare:.1f} s, {result['accuracy']:.1%}",
            self._seconds / self._bare,
            "{}; {backbone} at {size} px, {heads}".format(
                _where(self._run, self._seconds), **self._run["recipe"]
            ),
            is_accurate=self._run["accuracy"] >= result["accuracy"] - 1e-9,
        )

    def approve(self, serving: bool, under_load: bool) -> None:
        seconds, approval = timed(self._laptop, "approve", 1, *self._name)
        (release,) = approval["releases"]
        self._add(
            f"first approval to live{self._suffix}", seconds, release, release["compiler"] or "not compiled"
        )
        if not serving:
            return
        photos = random.Random(0).sample(sorted(self._folder.glob("*/*")), PHOTOS)
        live = Live(self._laptop, approval, photos, self._table)
        live.one_at_a_time(f"one photo{self._suffix}")
        if under_load:
            live.many_at_once(self._run["id"], self._scratch)
            live.too_many_at_once()

    def retrain(self) -> None:
        """With the first version live, so that each run is also compared with that."""
        changed = shutil.copytree(self._folder, self._scratch / "changed", copy_function=shutil.copyfile)
        for made in (changed, *changed.iterdir()):
            made.chmod(0o755)
        files, classes = sorted(changed.glob("*/*")), sorted(changed.iterdir())

        def run(what: str) -> None:
            seconds, answer = timed(self._laptop, "run", changed, *self._name)
            self._add(what, seconds, answer, f"{answer['accuracy']:.1%}")

        for file in random.Random(0).sample(files, len(files) // 20):
            ImageOps.mirror(Image.open(file)).save(file.with_stem(f"new-{file.stem}"))
        run("retrain after 5% new images")
        for file in random.Random(1).sample(files, CORRECTIONS):
            file.rename(classes[classes.index(file.parent) - 1] / file.name)
        run(f"retrain after {CORRECTIONS} corrections")
        run("the same again")
        self._folder = changed
        self._fork_server()

    def measure(self, *rows: Callable[[Laptop, str, Path, Table, float], None]) -> None:
        for add in rows:
            add(self._laptop, self._scratch.name, self._folder, self._table, self._bare)

    def beside_fine_tuning(self) -> None:
        self._laptop.idle()
        seconds, result = baseline("finetune", self._splits)
        theirs = f"{seconds:.0f} s, {result['accuracy']:.1%}"
        self._table.add("beside fine-tuning", f"{self._seconds:.1f} s", theirs, seconds / self._seconds)

    def _fork_server(self) -> None:
        """A run that finds it gone takes this much longer."""
        for process in psutil.Process(self._laptop("up")["pid"]).children():
            if any(word.endswith("fork_server.py") for word in process.cmdline()):
                seconds, held = (
                    sum(process.cpu_times()[:2]),
                    f"it holds {process.memory_info().rss / 1e6:.0f} MB",
                )
                times = f"{seconds:.1f} CPU s", f"{self._bare:.1f} s"
                self._table.add("the fork server's own work", *times, seconds / self._bare, held)

    def _add(self, what: str, seconds: float, answer: dict[str, Any], *notes: str) -> None:
        note = "; ".join([_where(answer, seconds), *notes])
        self._table.add(what, f"{seconds:.1f} s", f"{self._bare:.1f} s", seconds / self._bare, note)

    def _write_splits(self) -> Path:
        """The first run's, for the baselines."""
        bucket, keys = self._laptop.services.bucket, RunKeys(self._run["id"])
        files = {
            hashlib.sha256(file.read_bytes()).hexdigest(): str(file) for file in self._folder.glob("*/*")
        }
        lines = {split: bucket.open(keys.split(split, ".jsonl")).iter_lines() for split in SPLITS}
        splits = {files[json.loads(line)["sha256"]]: split for split in SPLITS for line in lines[split]}
        (path := self._scratch / "splits.json").write_text(json.dumps(splits))
        return path


def _where(answer: dict[str, Any], seconds: float) -> str:
    return (
        f"{profile(answer, seconds)}; {len({job for step in answer['steps'] for job in step['jobs']})} jobs"
    )


def imports(table: Table) -> None:
    def median(modules: str) -> float:
        script = f"import time; t = time.perf_counter(); import {modules}; print(time.perf_counter() - t)"
        return float(
            np.median([float(subprocess.check_output([sys.executable, "-c", script])) for _ in range(15)])
        )

    ours, theirs = median("functions.on_manifest"), median("boto3, aws_lambda_powertools")
    table.add("the trigger's imports", f"{ours * 1000:.0f} ms", f"{theirs * 1000:.0f} ms", ours / theirs)


def repeat(options: argparse.Namespace, number: int, table: Table) -> None:
    with tempfile.TemporaryDirectory() as name, prepared_stack(Path(name), None, *SPEED) as laptop:
        usual = Project(laptop, options.folder.resolve(), Path(name, "usual"), table)
        usual.approve(serving=options.serving, under_load=True)
        usual.retrain()
        if options.easy:
            # A project's name decides the sample that its backbone configurations are compared on.
            easy = Project(laptop, options.easy.resolve(), Path(name, f"easy-{number}"), table, *SPEED)
            if options.serving:
                easy.approve(serving=True, under_load=False)
        if not options.runs_only:
            usual.measure(
                store.approve_new_heads, store.predict_folder, store.version_bytes, store.idle_writes
            )
        if number == 0 and options.finetune:
            usual.beside_fine_tuning()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="JPEG photos in class folders")
    parser.add_argument("--easy", type=Path, help="other photos, for model.prefer=speed")
    parser.add_argument("--repeats", type=int, default=3, help="each has a new stack, and the median counts")
    parser.add_argument("--runs-only", action="store_true", help="leave out the rows of benchmarks.store")
    parser.add_argument("--serving", action="store_true", help="add the endpoint's latency and throughput")
    parser.add_argument("--finetune", action="store_true", help="add fine-tuning all of ResNet-18, once")
    options, table = parser.parse_args(), Table()
    imports(table)
    try:
        for number in range(options.repeats):
            repeat(options, number, table)
    finally:
        table.print(TARGETS)


if __name__ == "__main__":
    main()
