"""Each image has exactly one class."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nestling.core.gate.rules import GateCheck, check_floor, check_recall, check_significance
from nestling.core.gate.statistics import mcnemar_exact
from nestling.core.settings.schema import GateSettings
from nestling.core.tasks import ANOMALY, TaskName
from nestling.core.tasks.single_label.metrics import (
    MulticlassComparison,
    MulticlassEvaluation,
    MulticlassPrediction,
)
from nestling.core.tasks.task import CLOSE_CALL, Task
from nestling.core.wording import counted

_SIDES = ("good parts passed", "defects caught")


class SingleLabel(Task[MulticlassEvaluation]):
    name: TaskName = MulticlassEvaluation.task
    evaluation: type[MulticlassEvaluation] = MulticlassEvaluation
    prediction = MulticlassPrediction
    exclusive_classes = True

    def advise(self, large: Sequence[str]) -> list[str]:
        return [f"If {name!r} is the class of good parts, name it in labels.normal." for name in large]

    def check_floors(self, evaluation: MulticlassEvaluation, settings: GateSettings) -> Iterator[GateCheck]:
        scores = evaluation.scores
        yield check_floor("Accuracy", scores.accuracy, evaluation.test_images, settings)
        yield check_floor("Balanced accuracy", scores.balanced_accuracy, evaluation.test_images, settings)
        answers = {name for row in scores.confusion_matrix.values() for name, count in row.items() if count}
        if len(answers) == 1:
            yield GateCheck(False, f"The model answers {answers.pop()!r} for every test image.")
        yield from check_recall(
            {name: (c.recall.value, c.support) for name, c in scores.per_class.items()}, settings
        )

    def check_against_live(self, live: MulticlassComparison) -> GateCheck:
        if not (live.candidate and live.live):
            return GateCheck(
                True, f"It shares no class with live version {live.version}, so they were not compared."
            )
        worse, better = live.changes
        test = "one-sided exact McNemar test"
        if (worse, better) != (live.broken, live.fixed):
            test += f" on the objects that they show, of which {better} did better and {worse} worse"
        scores = f": {live.candidate.accuracy.value:.1%} against {live.live.accuracy.value:.1%}"
        if live.normal:
            sides = " and ".join(
                f"{_SIDES[name == ANOMALY]} {ours:.1%} against {theirs:.1%}"
                for name, ours, theirs in _recalls(live)
            )
            scores = f" at telling good parts from defects: {sides},"
        figures = (
            f"live version {live.version}{scores} on the same {live.images} test images, with "
            f"{counted(live.fixed, 'answer')} fixed and {live.broken} broken ({test}"
        )
        p_values = mcnemar_exact(worse, better), mcnemar_exact(better, worse)
        return check_significance(figures, *p_values, f"{live.plausible_loss() * 100:.1f} points")

    def holds(self, evaluation: MulticlassEvaluation, settings: GateSettings) -> Iterator[str]:
        """A classifier strikes another balance than the detector that it replaces. A person weighs it."""
        live = evaluation.comparison
        if not (live and live.normal) or live.class_changes or evaluation.priced:
            return
        for name, ours, theirs in _recalls(live):
            if round(theirs - ours, 9) > settings.max_loss:
                yield (
                    f"It needs a person's approval, as it has fewer {_SIDES[name == ANOMALY]} than live "
                    f"version {live.version}: {ours:.1%} against {theirs:.1%}."
                )

    def mistake(
        self, recorded: Mapping[str, float], answer: list[str] | None, prediction: Mapping[str, Any]
    ) -> str | None:
        # Versions that recorded no answer all gave the likeliest class.
        (expected,) = answer or [max(recorded, key=recorded.__getitem__)]
        label = prediction["label"]
        if label == expected:
            return None
        if not {label, expected} <= recorded.keys():  # Such as a detector's answer, which has no probability.
            return _wrong_answer(label, expected)
        if abs(recorded[label] - recorded[expected]) <= CLOSE_CALL:
            return None
        # A rare class wins from a low probability, so a close call shows as a small move in that.
        given = prediction.get("probabilities", {})
        if (
            given.keys() == recorded.keys()
            and 0 < round(max(abs(given[name] - recorded[name]) for name in recorded), 4) <= CLOSE_CALL
        ):
            return None
        return _wrong_answer(label, expected)


def _wrong_answer(label: str, expected: str) -> str:
    return f"The endpoint answered {label!r} for a known image that this version calls {expected!r}."


def _recalls(live: MulticlassComparison) -> Iterator[tuple[str, float, float]]:
    """Each class, with the candidate's recall and the live version's."""
    if live.candidate and live.live:
        for name, ours in live.candidate.per_class.items():
            yield name, ours.recall.value, live.live.per_class[name].recall.value


TASK = SingleLabel()
