"""What figures are called where people read them."""

from collections.abc import Iterable

from nestling.core.tasks import TASKS, TaskName


def figure_name(key: str) -> str:
    return key.replace("_", " ").replace("f1", "F1")


def figure_title(key: str) -> str:
    name = figure_name(key)
    return name[0].upper() + name[1:]


def measure_of(tasks: Iterable[TaskName | None]) -> str:
    """The heading for the headline figures of runs or versions of these tasks."""
    measures = {TASKS[task].evaluation.measure for task in tasks if task}
    return " or ".join(sorted(measures)) or "accuracy"
