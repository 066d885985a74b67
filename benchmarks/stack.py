"""A local stack of the benchmarks' own, with its backbone prepared."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tests.e2e.laptop import Laptop
from tests.e2e.shapes import write_shapes


@contextmanager
def prepared_stack(scratch: Path, backbone: str) -> Iterator[Laptop]:
    laptop = Laptop(scratch / "home")
    try:
        shapes = write_shapes(scratch / "shapes")
        laptop("run", shapes, "--project", "warm-up", "--set", f"model.backbone={backbone}")
        yield laptop
    finally:
        laptop("down")


def timed(laptop: Laptop, *command: object) -> tuple[float, Any]:
    """A command's seconds and its answer, once the last run's MLflow job has left the cores free."""
    laptop.idle()
    began = time.perf_counter()
    answer = laptop(*command)
    return time.perf_counter() - began, answer


def profile(answer: dict[str, Any], seconds: float) -> str:
    steps = {step["name"]: step["seconds"] for step in answer["steps"] if step["seconds"] >= 0.5}
    steps["the rest"] = seconds - sum(steps.values())
    return ", ".join(f"{name} {took:.1f}" for name, took in steps.items())
