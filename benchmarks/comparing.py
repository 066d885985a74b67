"""Running a baseline, and a table of how nestling compares with it over several rounds."""

import json
import os
import subprocess
import sys
import time
from collections import defaultdict
from typing import Any, NamedTuple

from nestling.local.environment import HUGE_PAGES


class Row(NamedTuple):
    ratio: float
    text: str


class Table:
    def __init__(self) -> None:
        self._rows: dict[str, list[Row]] = defaultdict(list)

    def add(self, what: str, ours: str, theirs: str, ratio: float, note: str = "") -> None:
        self._rows[what].append(Row(ratio, f"| {what} | {ours} | {theirs} | {ratio:.3f} | {note} |"))
        print(self._rows[what][-1].text, file=sys.stderr, flush=True)

    def print(self) -> None:
        """Each row is that of the round with the median ratio."""
        print("| what | nestling | baseline | ratio | notes | every round |\n|---|---|---|---|---|---|")
        for rows in map(sorted, self._rows.values()):
            print(f"{rows[len(rows) // 2].text} {', '.join(f'{row.ratio:.3f}' for row in rows)} |")


def baseline(*arguments: object, onednn: bool = True) -> tuple[float, Any]:
    began = time.perf_counter()
    command = [sys.executable, "-m", "benchmarks.baselines", *map(str, arguments)]
    # The allocator and TensorFlow are set as they are for the stack's own jobs.
    variables = HUGE_PAGES | {"NO_GCE_CHECK": "true", "TF_ENABLE_ONEDNN_OPTS": str(int(onednn))}
    printed = subprocess.check_output(command, env=os.environ | variables, text=True)
    return time.perf_counter() - began, json.loads(printed.splitlines()[-1])
