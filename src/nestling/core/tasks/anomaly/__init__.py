"""A model learns good parts alone, and answers that an image is one of them or an anomaly."""

import math
from collections.abc import Iterable, Iterator

from nestling.core.gate.rules import GateCheck, check_recall, meets
from nestling.core.gate.statistics import Estimate
from nestling.core.settings.schema import GateSettings
from nestling.core.tasks import ANOMALY
from nestling.core.tasks.anomaly.metrics import PASSED, AnomalyEvaluation, AnomalyPrediction
from nestling.core.tasks.single_label import SingleLabel
from nestling.core.tasks.single_label.metrics import MulticlassEvaluation
from nestling.core.wording import counted

# A sound threshold fails this test in one run of a hundred at most.
_SIGNIFICANCE = 0.01


class Anomaly(SingleLabel):
    """A test of a few defects proves little, so a figure under its floor declines only if it clearly is."""

    name = AnomalyEvaluation.task
    evaluation = AnomalyEvaluation
    prediction = AnomalyPrediction
    has_heads = False

    def model_classes(self, classes: Iterable[str], normal: str | None) -> list[str]:
        assert normal
        return sorted([normal, ANOMALY])

    def fair_recall(self, settings: GateSettings) -> float:
        return settings.min_accuracy / 2

    def check_floors(self, evaluation: MulticlassEvaluation, settings: GateSettings) -> Iterator[GateCheck]:
        assert isinstance(evaluation, AnomalyEvaluation)
        floor, classes = settings.min_accuracy, evaluation.scores.per_class
        if evaluation.false_alarms:
            yield _check_false_alarms(evaluation, evaluation.false_alarms, floor)
        if evaluation.caught:
            defects = counted(classes[ANOMALY].support, "defect")
            yield GateCheck(True, f"Of {defects} in the test it catches {evaluation.caught}.")
        if auroc := evaluation.auroc:
            verdict = "meets" if meets(auroc.value, floor) else "is below"
            words = f"Its AUROC is {auroc}, which {verdict} gate.min_accuracy of {floor:.1%}"
            is_doubtful = not meets(auroc.value, floor) and auroc.high >= floor
            yield GateCheck(auroc.high >= floor, f"{words}{', but within chance' if is_doubtful else ''}.")
        recalls = {name: each for name, each in evaluation.recalls.items() if name != ANOMALY}
        recalls |= evaluation.defects
        yield from check_recall({name: (c.recall.value, c.images) for name, c in recalls.items()}, settings)

    def holds(self, evaluation: MulticlassEvaluation, settings: GateSettings) -> Iterator[str]:
        assert isinstance(evaluation, AnomalyEvaluation)
        floor, caught, is_first = settings.min_accuracy, evaluation.caught, evaluation.comparison is None
        if is_first and not caught:
            yield (
                "It needs a person's approval, as it is the first version and has met no defect. Try it on "
                "some with `nestling explain --version`, or label a few and run again."
            )
        figures = {
            "AUROC": evaluation.auroc,
            PASSED: None if evaluation.priced else evaluation.judged.get(PASSED),
        }
        figures["share of defects caught"] = caught if is_first else None
        if under := [
            f"its {name} is {f.value:.1%}" for name, f in figures.items() if f and not meets(f.value, floor)
        ]:
            why = f"{' and '.join(under)}, under gate.min_accuracy of {floor:.1%}"
            yield f"It needs a person's approval, as {why}."

    def remarks(self, evaluation: MulticlassEvaluation) -> Iterator[str]:
        assert isinstance(evaluation, AnomalyEvaluation)
        pooled = evaluation.evidence.pooled.recalls.get(ANOMALY) if evaluation.evidence else None
        if pooled and pooled.images > sum(each.images for each in evaluation.defects.values()):
            yield f"Of {counted(pooled.images, 'defect')} in all the splits it catches {pooled.recall}."


def _check_false_alarms(evaluation: AnomalyEvaluation, rate: Estimate, floor: float) -> GateCheck:
    good = counted(evaluation.scores.per_class[evaluation.normal].support, "good test image")
    words, promised = f"Of {good} it flags {rate}", evaluation.promised_rate or 0
    if _binomial_tail(rate, promised) <= _SIGNIFICANCE:
        return GateCheck(False, f"{words}, which is over the promised {promised:.1%} by more than chance.")
    if 1 - rate.low < floor:
        return GateCheck(False, f"{words}, so it passes clearly fewer than gate.min_accuracy of {floor:.1%}.")
    verdict = "within" if meets(promised, round(rate.value, 9)) else "within chance of"
    return GateCheck(True, f"{words}, which is {verdict} the promised false-alarm rate of {promised:.1%}.")


def _binomial_tail(seen: Estimate, chance: float) -> float:
    """The exact one-sided p-value of so large a share, on its effective sample size."""
    trials = round(seen.trials)
    if not 0 < chance < 1:
        return 1
    log_terms = (
        math.lgamma(trials + 1)
        - math.lgamma(k + 1)
        - math.lgamma(trials - k + 1)
        + k * math.log(chance)
        + (trials - k) * math.log1p(-chance)
        for k in range(round(seen.value * trials), trials + 1)
    )
    return math.fsum(map(math.exp, log_terms))


TASK = Anomaly()
