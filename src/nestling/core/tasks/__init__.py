"""The tasks: for each, what a label is, its metrics and its gate rules. `training.tasks` has the rest."""

from typing import Any

from nestling.core.dataset.splits import TaskName
from nestling.core.tasks.multi_label import MultiLabel
from nestling.core.tasks.single_label import SingleLabel
from nestling.core.tasks.task import Task

TASKS: dict[TaskName, Task[Any]] = {task.name: task for task in (SingleLabel(), MultiLabel())}
