"""Whether a candidate may become a version, and why. Each task has its own floors and paired test."""

from dataclasses import dataclass

from nestling.core.settings.schema import Gate
from nestling.core.tasks import TASKS
from nestling.core.tasks.documents import BaseEvaluation
from nestling.core.tasks.rules import same_job
from nestling.core.tasks.task import Check as Check


@dataclass(frozen=True)
class Verdict:
    checks: tuple[Check, ...]

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    @property
    def reasons(self) -> list[str]:
        """The objections or, where there are none, the grounds for passing."""
        return [check.words for check in self.checks if check.passed == self.passed]


def judge(evaluation: BaseEvaluation, policy: Gate) -> Verdict:
    task = TASKS[evaluation.task]
    checks = list(task.floors(evaluation, policy))
    if live := evaluation.comparison:
        checks += [*same_job(evaluation.dataset_size, live, policy), task.no_worse(live)]
    return Verdict(tuple(checks))
