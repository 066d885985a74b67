"""Each task's targets, loss, calibration and scoring. `nestling.core.tasks` has its metrics and rules."""

from nestling.core.tasks import ByTask
from training.tasks.task import TrainingTask

TASKS: ByTask[TrainingTask] = ByTask("training.tasks.{}", "TASK")
