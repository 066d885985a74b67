"""The gate's verdict: the checks, the regression guard's holds, and the test's statistical power."""

from collections.abc import Iterator
from dataclasses import dataclass

from nestling.core.gate.evidence_rules import (
    check_class_changes,
    check_found,
    check_pooled,
    describe_shrinking,
    describe_slices,
    evidence_holds,
)
from nestling.core.gate.regression import cost_regression, dropped_policy, score_regression, too_many_changes
from nestling.core.gate.rules import (
    GateCheck,
    beats_constant,
    check_cost_against_live,
    check_costs,
    check_dataset,
    check_floor,
    check_precision,
    check_recall,
    guarantee_refusal,
    meets,
)
from nestling.core.gate.statistics import Z_95, Estimate, rounded_up
from nestling.core.gate.trade import describe_teacher, trade_holds
from nestling.core.models.policy import PolicyReport
from nestling.core.settings.schema import GateSettings
from nestling.core.tasks.documents import BaseEvaluation
from nestling.core.tasks.task import TASKS
from nestling.core.wording import constant_answer, counted, format_cost

# The advice on a dataset's size aims at a 95% interval that reaches this far to each side of a score of 80%.
_MARGIN = 0.05
_TRIALS_WANTED = Z_95**2 * 0.8 * 0.2 / _MARGIN**2


@dataclass(frozen=True)
class Verdict:
    checks: tuple[GateCheck, ...]
    weakest: str
    """A sentence on the weakest class."""
    holds: tuple[str, ...] = ()
    """Why a version that passes must wait for a person, even under automatic approval."""
    doubt: str | None = None
    """A warning of low statistical power: what the test is too small to tell."""
    remarks: tuple[str, ...] = ()
    """What the evidence shows that neither declines nor holds."""

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    @property
    def inconclusive(self) -> bool:
        return self.doubt is not None

    @property
    def reasons(self) -> list[str]:
        """First the result, with its main reason and the weakest class. Then the other reasons."""
        first, *grounds = (check.words for check in self.checks if check.passed == self.passed)
        notes = [*self.remarks, *filter(None, [self.doubt])]
        if not self.passed:
            return [f"The gate declined it. {first} {self.weakest}", *grounds, *notes]
        if self.holds:
            return [f"{self.holds[0]} {self.weakest}", *self.holds[1:], *notes, first, *grounds]
        return [f"It passed the gate. {first} {self.weakest}", *notes, *grounds]


def judge(evaluation: BaseEvaluation, settings: GateSettings) -> Verdict:
    task, priced, evidence = TASKS[evaluation.task], evaluation.priced, evaluation.evidence
    checks = list(task.check_floors(evaluation, settings))
    floors, others = checks[: len(evaluation.judged)], checks[len(evaluation.judged) :]
    if priced:
        # Costs trade accuracy away on purpose, so the floors judge the model as it answers without them.
        floors = [
            check_floor(f"Without the costs, {name}", estimate, evaluation.test_images, settings)
            for name, estimate in priced.plain.items()
        ]
        others += check_costs(priced)
    if evaluation.policy and evaluation.policy.decision.min_precision:
        others += check_precision(evaluation.policy)
    if live := evaluation.comparison:
        others += check_dataset(evaluation.dataset_size, live, settings)
        others += _check_scores_against_live(evaluation, settings)
    traded = _traded_losses(evaluation, settings)
    others = [check for check in others if check.words not in traded]
    remarks = list(task.remarks(evaluation))
    if evaluation.teacher and evaluation.footprint:
        remarks.append(describe_teacher(evaluation.teacher, evaluation.measure, evaluation.footprint))
    if live and (leaked := evaluation.leaked_to_live):
        remarks.append(
            f"Live version {live.version} was trained on other splits, so it is compared only on the test "
            f"images whose objects it never trained on: {evaluation.test_images - leaked:,} of "
            f"{evaluation.test_images:,}."
        )
    if evidence:
        others += check_pooled(_unpriced(evaluation), evidence.pooled, settings.min_accuracy)
        tested = {} if priced else evaluation.recalls
        others += check_found(tested, evidence.pooled.recalls, task.fair_recall(settings))
        remarks += describe_slices(evidence.slices)
        scores = (*_unpriced(evaluation).values(), *evidence.pooled.judged.values())
        is_weak = not all(meets(each.value, settings.min_accuracy) for each in scores)
        if is_weak or any(each.recall.value == 0 for each in evidence.pooled.recalls.values()):
            remarks += describe_shrinking(evidence.shrunk)
    # More images would not lift any objection but those to the floors.
    is_open = all(check.passed for check in others)
    doubts = [_power_warning(evaluation, settings), _cost_margin_warning(priced) if priced else None]
    return Verdict(
        checks=(*floors, *others),
        weakest=evaluation.weakest,
        holds=tuple(filter(None, _holds(evaluation, settings))),
        doubt=" ".join(filter(None, doubts if is_open else [])) or None,
        remarks=tuple(remarks),
    )


def _check_scores_against_live(evaluation: BaseEvaluation, settings: GateSettings) -> Iterator[GateCheck]:
    # Costs favour some classes over others on purpose, whichever of the two versions has them.
    if (live := evaluation.comparison) and not evaluation.priced:
        yield TASKS[evaluation.task].check_against_live(live)
        if "decision.costs" not in (evaluation.dropped_policy or ()):
            yield from check_class_changes(live.class_changes, live.class_measure, live.version, settings)


def _traded_losses(evaluation: BaseEvaluation, settings: GateSettings) -> list[str]:
    """The losses of a project's first student that would decline another candidate. A person weighs them."""
    if not evaluation.heavier_live:
        return []
    costs = evaluation.priced.live if evaluation.priced else None
    checks = [check_cost_against_live(costs)] if costs else _check_scores_against_live(evaluation, settings)
    return [check.words for check in checks if not check.passed]


def check_set(evaluation: BaseEvaluation, settings: GateSettings) -> list[GateCheck]:
    """A labelled set's scores against the floors that `settings` was given, and no default ones."""
    checks = []
    if "min_accuracy" in settings.model_fields_set:
        checks += [
            check_floor(name[0].upper() + name[1:], estimate, evaluation.test_images, settings)
            for name, estimate in evaluation.judged_on_a_set.items()
        ]
    recalls = {name: (each.recall.value, each.images) for name, each in evaluation.recalls.items()}
    return [*checks, *check_recall(recalls, settings)]


def _unpriced(evaluation: BaseEvaluation) -> dict[str, Estimate]:
    return evaluation.priced.plain if evaluation.priced else evaluation.judged


def _holds(evaluation: BaseEvaluation, settings: GateSettings) -> Iterator[str | None]:
    live = evaluation.comparison.version if evaluation.comparison else None
    if evaluation.evidence:
        yield from evidence_holds(evaluation.evidence)
    yield from TASKS[evaluation.task].holds(evaluation, settings)
    if evaluation.relabelled and live:
        yield too_many_changes(evaluation.relabelled, live)
    if evaluation.dropped_policy and live:
        yield dropped_policy(evaluation.dropped_policy, live)
    if (report := evaluation.policy) and (
        why := guarantee_refusal(report.promises, report.decision.min_precision)
    ):
        yield f"It needs a person's approval. {why}"
    traded = _traded_losses(evaluation, settings)
    pair = evaluation.comparison.headlines if evaluation.comparison else None
    if live and pair and evaluation.footprint and evaluation.heavier_live:
        footprints = evaluation.footprint, evaluation.heavier_live
        traded = list(trade_holds(pair, footprints, evaluation.measure, live, traded))
    yield from traded
    if evaluation.priced:
        yield cost_regression(evaluation.priced, settings.max_loss)
    elif evaluation.best and not (traded and evaluation.best.version == live):
        yield score_regression(evaluation.best, evaluation.measure, live, settings.max_loss)


def _power_warning(evaluation: BaseEvaluation, settings: GateSettings) -> str | None:
    """What the intervals leave open, and how large a dataset would give a useful test."""
    if not (questions := list(_open_questions(evaluation, settings))) or not evaluation.families:
        return None
    families, images = evaluation.families, evaluation.test_images
    size = f"it has only {counted(images, 'image')}"
    if families < images:
        size = f"its {images:,} images show only {counted(families, 'object')}"
    # The size that would settle this very question swings wildly with the score's distance from the floor.
    # The size for a fixed margin depends only on the test's share of the dataset and on the mix of classes.
    growth = _TRIALS_WANTED / min(each.trials for each in _unpriced(evaluation).values())
    objects = rounded_up(growth * families * evaluation.dataset_size / images, figures=1)
    advice = (
        f"A dataset of about {objects:,} labelled objects in all would measure it to within "
        f"{_MARGIN * 100:g} points."
        if growth > 1
        else "The call is close, so a better model would settle it sooner than more images would."
    )
    return f"The test is too small to tell {', or '.join(questions)}: {size}. {advice}"


def _open_questions(evaluation: BaseEvaluation, settings: GateSettings) -> Iterator[str]:
    floor, judged = settings.min_accuracy, _unpriced(evaluation)
    pooled = evaluation.evidence.pooled.judged if evaluation.evidence else judged
    # A failure is settled when one figure is clear of the floor, and a pass when every figure is.
    if failing := [name for name, each in judged.items() if not meets(each.value, floor)]:
        if all(min(judged[name].high, pooled[name].high) >= floor for name in failing):
            yield f"whether the true {failing[0]} meets gate.min_accuracy"
        return
    lows = {name: max(judged[name].low, pooled[name].low) for name in judged}
    if min(lows.values()) < floor:
        yield f"whether the true {min(lows, key=lows.__getitem__)} meets gate.min_accuracy"
    live = None if evaluation.priced else evaluation.comparison
    # A loss that is already seen to be too large is held for a person, and needs no more images.
    if live and (pair := live.headlines):
        seen = round(pair[1] - pair[0], 9)
        if seen <= settings.max_loss < live.plausible_loss():
            yield f"whether the model is within gate.max_loss of live version {live.version}"


def _cost_margin_warning(report: PolicyReport) -> str | None:
    test = report.test
    if not beats_constant(test) or (test.constant_cost - test.cost) * test.families >= report.dearest:
        return None
    return (
        f"The test is too small to be sure that the model beats {constant_answer(test.constant)}: among its "
        f"{counted(test.families, 'object')}, one more mistake that costs {format_cost(report.dearest)} "
        "would reverse that."
    )
