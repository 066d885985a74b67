"""Intervals, the paired test and the verdict count objects, however many photos show each."""

import re

import pytest

from nestling.core.gate.statistics import Estimate
from nestling.core.gate.verdict import judge
from nestling.core.settings.schema import GateSettings
from nestling.core.tasks.single_label.metrics import (
    MulticlassEvaluation,
    MulticlassPrediction,
    compare,
    score,
)
from tests.core.test_gate import SPAN


def evaluation(objects, shots=1, times=1):
    """`objects` counts those with each (truth, candidate's answer, live model's answer)."""
    kinds = [kind for kind, count in objects.items() for _ in range(round(count * times))]
    common = {"uri": "", "confidence": 1, "unknown": False, "pixels": SPAN, "thumbnail": SPAN}
    made = [
        MulticlassPrediction(label=truth, predicted=ours, live_predicted=theirs, family=family, **common)
        for family, (truth, ours, theirs) in enumerate(kinds)
    ] * shots
    return MulticlassEvaluation(
        multiclass_classification_metrics=score(
            [(p.label, p.predicted) for p in made], [p.family for p in made]
        ),
        test_images=len(made),
        families=len(kinds),
        dataset_size=10 * len(made),
        unknown_rate=0,
        inputs={},
        comparison=kinds[0][2] and compare(made, version=3, live_classes="ab", live_size=len(made)),
    )


def right(count, of):
    return {(t, p, None): n for t, other in ("ab", "ba") for p, n in ((t, count), (other, of - count))}


def objects_wanted(verdict):
    return int(re.search(r"about ([\d,]+) labelled objects in all", verdict.doubt)[1].replace(",", ""))


def test_more_shots_of_the_same_objects_narrow_no_interval():
    once, often = (evaluation(right(9, 10), shots).scores for shots in (1, 6))
    assert (often.accuracy, often.balanced_accuracy) == (once.accuracy, once.balanced_accuracy)
    assert often.per_class["a"].recall == once.per_class["a"].recall
    assert often.per_class["a"].support == 60


def test_one_object_that_breaks_is_no_proof_of_a_worse_model():
    objects = {("a", "a", "a"): 10, ("b", "b", "b"): 9, ("b", "a", "b"): 1}
    once, often = (evaluation(objects, shots) for shots in (1, 8))
    verdict = judge(often, GateSettings())
    assert verdict.passed
    assert "8 broken" in verdict.reasons[-1]
    assert "0 did better and 1 worse, p = 0.5)" in verdict.reasons[-1]
    assert often.comparison.plausible_loss() == pytest.approx(once.comparison.plausible_loss())
    assert not judge(evaluation(objects, times=8), GateSettings()).passed


@pytest.mark.parametrize(
    ("objects", "question", "passed"),
    [
        (right(9, 10), "accuracy meets gate.min_accuracy", True),
        (right(7, 10), "accuracy meets gate.min_accuracy", False),
        ({("a", "a", "a"): 10, ("b", "b", "b"): 10}, "within gate.max_loss of live version 3", True),
    ],
)
def test_a_small_test_is_inconclusive_and_says_so_after_the_result(objects, question, passed):
    verdict = judge(evaluation(objects, shots=6), GateSettings())
    assert (verdict.passed, verdict.inconclusive) == (passed, True)
    assert verdict.reasons[0].startswith("It passed the gate." if passed else "The gate declined it.")
    assert verdict.doubt in verdict.reasons[1:]
    assert f"{question}: its 120 images show only 20 objects." in verdict.doubt
    grown = evaluation(objects, times=objects_wanted(verdict) / 200)
    assert not judge(grown, GateSettings()).inconclusive
    assert grown.headline.high - grown.headline.low < 0.11


def test_the_advice_does_not_move_with_the_score():
    verdicts = [judge(evaluation(right(count, 45)), GateSettings()) for count in range(33, 40)]
    assert set(map(objects_wanted, verdicts)) == {3000}


def test_a_close_call_on_a_large_test_asks_for_no_more_images():
    assert "a better model would settle it" in judge(evaluation(right(161, 200)), GateSettings()).doubt


def test_a_clear_objection_leaves_no_doubt():
    assert judge(evaluation(right(3, 10)), GateSettings()).doubt is None
    assert judge(evaluation(right(7, 10)), GateSettings(min_recall=0.9)).doubt is None


@pytest.mark.parametrize("share", [0, 0.3, 0.5, 0.97, 1])
def test_an_estimate_knows_its_trials(share):
    assert Estimate.of(share, 17.5).trials == pytest.approx(17.5)
