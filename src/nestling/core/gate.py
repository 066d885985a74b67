"""Whether a candidate may become a version, and why. Each task has its own floors and paired test."""

from collections.abc import Iterator
from dataclasses import dataclass

from nestling.core.decay import too_large_a_loss, too_many_changes
from nestling.core.doubts import too_small_to_tell
from nestling.core.policies import gate as policies
from nestling.core.settings.schema import Gate
from nestling.core.tasks import TASKS
from nestling.core.tasks.documents import BaseEvaluation
from nestling.core.tasks.rules import floor, same_job
from nestling.core.tasks.task import Check as Check


@dataclass(frozen=True)
class Verdict:
    checks: tuple[Check, ...]
    holds: tuple[str, ...] = ()
    """Why a version that passes must wait for a person, even under automatic approval."""
    doubt: str | None = None
    """What the test is too small to tell."""

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    @property
    def reasons(self) -> list[str]:
        """The objections or, where there are none, any holds and the grounds for passing, with any doubt."""
        grounds = [check.words for check in self.checks if check.passed == self.passed]
        doubts = [self.doubt] if self.doubt else []
        return [*self.holds, *doubts, *grounds] if self.passed else [*grounds, *doubts]


def judge(evaluation: BaseEvaluation, policy: Gate) -> Verdict:
    task, priced = TASKS[evaluation.task], evaluation.priced
    checks = list(task.floors(evaluation, policy))
    if priced:
        # Costs trade accuracy away on purpose, so the floors judge the model as it answers without them.
        checks[: len(priced.plain)] = [
            floor(f"Without the costs, {name}", estimate, evaluation.test_images, policy)
            for name, estimate in priced.plain.items()
        ]
        checks += policies.by_cost(priced)
    if evaluation.policy and evaluation.policy.decision.min_precision:
        checks += policies.by_precision(evaluation.policy)
    if live := evaluation.comparison:
        checks += same_job(evaluation.dataset_size, live, policy)
        checks += [] if priced else [task.no_worse(live)]
    # More images would not lift any objection but those to the judged figures, which come first.
    is_open = all(check.passed for check in checks[len(evaluation.judged) :])
    doubts = [too_small_to_tell(evaluation, policy), policies.too_close(priced) if priced else None]
    doubt = " ".join(filter(None, doubts if is_open else [])) or None
    return Verdict(tuple(checks), tuple(filter(None, _holds(evaluation, policy))), doubt)


def _holds(evaluation: BaseEvaluation, policy: Gate) -> Iterator[str | None]:
    live = evaluation.comparison.version if evaluation.comparison else None
    if evaluation.relabelled and live:
        yield too_many_changes(evaluation.relabelled, live)
    if evaluation.dropped_policy and live:
        yield policies.dropped(evaluation.dropped_policy, live)
    if (report := evaluation.policy) and (
        why := policies.refusal(report.promises, report.decision.min_precision)
    ):
        yield f"It needs a person's approval. {why}"
    if evaluation.priced:
        yield policies.too_dear(evaluation.priced, policy)
    elif evaluation.best:
        yield too_large_a_loss(evaluation.best, evaluation.measure, live, policy.max_loss)
