"""Running a baseline, and a table of how nestling compares with it over several repeats."""

import json
import os
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

from nestling.local.environment import TUNING


class Row(NamedTuple):
    ratio: float
    text: str
    is_accurate: bool


class Target(NamedTuple):
    ratio: float
    is_floor: bool = False
    needs_accuracy: bool = False

    def verdict(self, row: Row) -> str:
        met = row.ratio >= self.ratio if self.is_floor else row.ratio <= self.ratio
        if met and self.needs_accuracy and not row.is_accurate:
            return f"{self.ratio:g}: **missed**, as it is less accurate"
        return f"{self.ratio:g}: {'met' if met else '**missed**'}"


class Table:
    def __init__(self) -> None:
        self._rows: dict[str, list[Row]] = defaultdict(list)

    def add(
        self, what: str, ours: str, theirs: str, ratio: float, note: str = "", is_accurate: bool = True
    ) -> None:
        self._rows[what].append(
            Row(ratio, f"| {what} | {ours} | {theirs} | {ratio:.3f} | {note} |", is_accurate)
        )
        print(self._rows[what][-1].text, file=sys.stderr, flush=True)

    def print(self, targets: Mapping[str, Target] = {}) -> None:
        """Each row is that of the repeat with the median ratio. A target is for the rows that start so."""
        print("| what | nestling | baseline | ratio | notes | every repeat | target |\n|" + "---|" * 7)
        for what, rows in self._rows.items():
            median, every = sorted(rows)[len(rows) // 2], ", ".join(f"{row.ratio:.3f}" for row in rows)
            verdicts = (each.verdict(median) for start, each in targets.items() if what.startswith(start))
            print(f"{median.text} {every} | {next(verdicts, '')} |")


def baseline(*arguments: object, onednn: bool = True) -> tuple[float, Any]:
    began = time.perf_counter()
    command = [sys.executable, "-m", "benchmarks.baselines", *map(str, arguments)]
    # The allocator and TensorFlow are set as they are for the stack's own jobs.
    variables = TUNING | {"NO_GCE_CHECK": "true", "TF_ENABLE_ONEDNN_OPTS": str(int(onednn))}
    printed = subprocess.check_output(command, env=os.environ | variables, text=True)
    return time.perf_counter() - began, json.loads(printed.splitlines()[-1])
