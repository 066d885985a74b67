"""Whether a candidate may become a version, and why. Each task has its own floors and paired test."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from nestling.core.gate import policy as policies
from nestling.core.gate.regression import too_large_a_loss, too_many_changes
from nestling.core.gate.statistics import Estimate, rounded_up, wilson_interval
from nestling.core.settings.schema import Gate
from nestling.core.tasks import TASKS
from nestling.core.tasks.documents import BaseComparison, BaseEvaluation
from nestling.core.tasks.rules import floor, same_job
from nestling.core.tasks.task import GateCheck

# How many times as large the dataset might grow, in steps of 2%.
_GROWTHS = [100 ** (step / 233) for step in range(234)]

Question = tuple[float, str]
"""The growth that would answer it, which is 1 if it is answered, and its words."""


def too_small_to_tell(evaluation: BaseEvaluation, policy: Gate) -> str | None:
    if not evaluation.families:
        return None
    judged = evaluation.priced.plain if evaluation.priced else evaluation.judged
    # A pass is settled when every figure is clear of the floor, and a failure when one is.
    floors = {name: _of_the_floor(name, estimate, policy.min_accuracy) for name, estimate in judged.items()}
    failing = [floors[name] for name in judged if round(judged[name].value, 9) < policy.min_accuracy]
    questions = [min(failing) if failing else max(floors.values())]
    if evaluation.comparison and not (failing or evaluation.priced):
        questions.append(_of_the_loss(evaluation.comparison, policy.max_loss))
    growth = max(growth for growth, _ in questions)
    if growth == 1:
        return None
    families, images = evaluation.families, evaluation.test_images
    size = f"it has only {images:,} images"
    if families < images:
        size = f"its {images:,} images show only {families:,} object{'s' if families > 1 else ''}"
    if math.isinf(growth):
        advice = "The call is so close that a hundred times as many labelled objects would not settle it."
    else:
        more = rounded_up((growth - 1) * families * evaluation.dataset_size / images)
        advice = f"If the figures hold, about {more:,} more labelled objects in the dataset would settle it."
    asked = ", or ".join(words for growth, words in questions if growth > 1)
    return f"The test is too small to tell {asked}: {size}. {advice}"


def _of_the_floor(name: str, estimate: Estimate, floor: float) -> Question:
    def is_clear(times: float) -> bool:
        low, high = wilson_interval(estimate.value, estimate.trials * times)
        return low >= floor or high < floor

    return _least_growth(is_clear), f"whether the true {name} meets gate.min_accuracy"


def _of_the_loss(live: BaseComparison, max_loss: float) -> Question:
    """A loss that is already seen to be too large is held for a person, and needs no more images."""
    words = f"whether the model is within gate.max_loss of live version {live.version}"
    figures = live.headlines
    if not figures or round(figures[1] - figures[0], 9) > max_loss:
        return 1, words
    return _least_growth(lambda times: live.plausible_loss(times) <= max_loss), words


def _least_growth(settles: Callable[[float], bool]) -> float:
    return next(filter(settles, _GROWTHS), math.inf)


@dataclass(frozen=True)
class Verdict:
    checks: tuple[GateCheck, ...]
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
