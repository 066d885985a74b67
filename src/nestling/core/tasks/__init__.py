"""The table of tasks, and the lookup that finds a task's code by its name.

A task's code lies in folders named after it: `core/tasks/<task>/`, `training/tasks/<task>/` and
`serving/tasks/<task>.py`. Other code asks the task to act, and never tests which task it has.
"""

from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Literal, TypeVar, cast, get_args

TaskName = Literal["single-label", "multi-label", "anomaly"]
TASK_NAMES: tuple[TaskName, ...] = get_args(TaskName)
DEFAULT_TASK: TaskName = "single-label"
"""The task of a stored record that names none."""
ANOMALY = "anomaly"
"""The answer for a defect that a model cannot name. Serving imports nothing from here, and has its own."""

Part = TypeVar("Part")


class ByTask(Mapping[TaskName, Part]):
    """One object from each task's code, imported on first use.

    `module` is a dotted path in which `{}` stands for the task's name, spelt with underscores.
    """

    def __init__(self, module: str, attribute: str) -> None:
        self._module, self._attribute = module, attribute

    def __getitem__(self, task: TaskName) -> Part:
        if task not in TASK_NAMES:
            raise KeyError(task)
        module = import_module(self._module.format(task.replace("-", "_")))
        return cast(Part, getattr(module, self._attribute))

    def __iter__(self) -> Iterator[TaskName]:
        return iter(TASK_NAMES)

    def __len__(self) -> int:
        return len(TASK_NAMES)
