"""The gate's verdict: the checks, the regression guard's holds, and the test's statistical power."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from nestling.core.gate.regression import cost_regression, dropped_policy, score_regression, too_many_changes
from nestling.core.gate.rules import (
    GateCheck,
    beats_constant,
    check_costs,
    check_dataset,
    check_floor,
    check_precision,
    guarantee_refusal,
)
from nestling.core.gate.statistics import GROWTHS, Estimate, rounded_up, wilson_interval
from nestling.core.models.policy import PolicyReport
from nestling.core.settings.schema import GateSettings
from nestling.core.tasks.documents import BaseComparison, BaseEvaluation
from nestling.core.tasks.task import TASKS
from nestling.core.wording import constant_answer, format_cost

Question = tuple[float, str]
"""How many times as large a dataset would settle it, which is 1 if it is settled, and its words."""


@dataclass(frozen=True)
class Verdict:
    checks: tuple[GateCheck, ...]
    holds: tuple[str, ...] = ()
    """Why a version that passes must wait for a person, even under automatic approval."""
    doubt: str | None = None
    """A warning of low statistical power: what the test is too small to tell."""

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    @property
    def reasons(self) -> list[str]:
        """The objections or, where there are none, any holds and the grounds for passing, with any doubt."""
        grounds = [check.words for check in self.checks if check.passed == self.passed]
        doubts = [self.doubt] if self.doubt else []
        return [*self.holds, *doubts, *grounds] if self.passed else [*grounds, *doubts]


def judge(evaluation: BaseEvaluation, settings: GateSettings) -> Verdict:
    task, priced = TASKS[evaluation.task], evaluation.priced
    checks = list(task.check_floors(evaluation, settings))
    if priced:
        # Costs trade accuracy away on purpose, so the floors judge the model as it answers without them.
        checks[: len(priced.plain)] = [
            check_floor(f"Without the costs, {name}", estimate, evaluation.test_images, settings)
            for name, estimate in priced.plain.items()
        ]
        checks += check_costs(priced)
    if evaluation.policy and evaluation.policy.decision.min_precision:
        checks += check_precision(evaluation.policy)
    if live := evaluation.comparison:
        checks += check_dataset(evaluation.dataset_size, live, settings)
        checks += [] if priced else [task.check_against_live(live)]
    # More images would not lift any objection but those to the judged figures, which come first.
    is_open = all(check.passed for check in checks[len(evaluation.judged) :])
    doubts = [_power_warning(evaluation, settings), _cost_margin_warning(priced) if priced else None]
    doubt = " ".join(filter(None, doubts if is_open else [])) or None
    return Verdict(tuple(checks), tuple(filter(None, _holds(evaluation, settings))), doubt)


def _holds(evaluation: BaseEvaluation, settings: GateSettings) -> Iterator[str | None]:
    live = evaluation.comparison.version if evaluation.comparison else None
    if evaluation.relabelled and live:
        yield too_many_changes(evaluation.relabelled, live)
    if evaluation.dropped_policy and live:
        yield dropped_policy(evaluation.dropped_policy, live)
    if (report := evaluation.policy) and (
        why := guarantee_refusal(report.promises, report.decision.min_precision)
    ):
        yield f"It needs a person's approval. {why}"
    if evaluation.priced:
        yield cost_regression(evaluation.priced, settings.max_loss)
    elif evaluation.best:
        yield score_regression(evaluation.best, evaluation.measure, live, settings.max_loss)


def _power_warning(evaluation: BaseEvaluation, settings: GateSettings) -> str | None:
    """A power analysis: what the intervals leave open, and how many more objects would settle it."""
    if not evaluation.families:
        return None
    judged = evaluation.priced.plain if evaluation.priced else evaluation.judged
    # A pass is settled when every figure is clear of the floor, and a failure when one is.
    floors = {
        name: _floor_question(name, estimate, settings.min_accuracy) for name, estimate in judged.items()
    }
    failing = [floors[name] for name in judged if round(judged[name].value, 9) < settings.min_accuracy]
    questions = [min(failing) if failing else max(floors.values())]
    if evaluation.comparison and not (failing or evaluation.priced):
        questions.append(_loss_question(evaluation.comparison, settings.max_loss))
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


def _floor_question(name: str, estimate: Estimate, floor: float) -> Question:
    def is_clear(times: float) -> bool:
        low, high = wilson_interval(estimate.value, estimate.trials * times)
        return low >= floor or high < floor

    return _least_growth(is_clear), f"whether the true {name} meets gate.min_accuracy"


def _loss_question(live: BaseComparison, max_loss: float) -> Question:
    """A loss that is already seen to be too large is held for a person, and needs no more images."""
    words = f"whether the model is within gate.max_loss of live version {live.version}"
    figures = live.headlines
    if not figures or round(figures[1] - figures[0], 9) > max_loss:
        return 1, words
    return _least_growth(lambda times: live.plausible_loss(times) <= max_loss), words


def _least_growth(settles: Callable[[float], bool]) -> float:
    return next(filter(settles, GROWTHS), math.inf)


def _cost_margin_warning(report: PolicyReport) -> str | None:
    test = report.test
    if not beats_constant(test) or (test.constant_cost - test.cost) * test.families >= report.dearest:
        return None
    return (
        f"The test is too small to be sure that the model beats {constant_answer(test.constant)}: among its "
        f"{test.families:,} objects, one more mistake that costs {format_cost(report.dearest)} would "
        "reverse that."
    )
