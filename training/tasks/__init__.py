"""Each task's targets, loss, calibration and scoring. `nestling.core.tasks` has its metrics and rules."""

from typing import Any

from nestling.core.tasks import ByTask
from training.tasks.task import TrainingTask

TASKS: ByTask[TrainingTask[Any]] = ByTask("training.tasks.{}", "TASK")
