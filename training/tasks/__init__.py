"""Each task's targets, loss, calibration and scoring. `nestling.core.tasks` has its metrics and rules."""

from typing import Any

from nestling.core.dataset.splits import TaskName
from training.tasks.multi_label import MULTI_LABEL
from training.tasks.single_label import SINGLE_LABEL
from training.tasks.task import Task

TASKS: dict[TaskName, Task[Any]] = {task.name: task for task in (SINGLE_LABEL, MULTI_LABEL)}
