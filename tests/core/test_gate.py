import random

import pytest
from scipy import stats
from sklearn import metrics

from nestling.core.dataset.splits import Span
from nestling.core.gate import statistics
from nestling.core.gate.verdict import judge
from nestling.core.settings.schema import GateSettings
from nestling.core.tasks.single_label.metrics import (
    MulticlassEvaluation,
    MulticlassPrediction,
    compare,
    score,
)

SPAN = Span(shard="", offset=0, length=0)


def evaluation(answers, *, size=1000, live_classes=None):
    """`answers` counts the images of each (truth, candidate's answer, live model's answer)."""
    predictions = [
        MulticlassPrediction(
            uri="",
            label=t,
            predicted=c,
            live_predicted=v,
            confidence=1,
            unknown=False,
            pixels=SPAN,
            thumbnail=SPAN,
        )
        for (t, c, v), count in answers.items()
        for _ in range(count)
    ]
    return MulticlassEvaluation(
        multiclass_classification_metrics=score([(p.label, p.predicted) for p in predictions]),
        test_images=len(predictions),
        dataset_size=size,
        unknown_rate=0,
        inputs={},
        comparison=live_classes
        and compare(predictions, version=3, live_classes=live_classes, live_size=1000),
    )


def test_scores_agree_with_scikit_learn():
    chance = random.Random(0)
    truth = chance.choices("abcd", [50, 20, 5, 2], k=400)
    answers = [label if chance.random() < 0.7 and label != "d" else chance.choice("abc") for label in truth]
    scores = score(list(zip(truth, answers, strict=True)))
    weighted = {"average": "weighted", "zero_division": 0}
    assert scores.accuracy.value == pytest.approx(metrics.accuracy_score(truth, answers))
    assert scores.balanced_accuracy.value == pytest.approx(metrics.balanced_accuracy_score(truth, answers))
    assert scores.weighted_precision.value == pytest.approx(
        metrics.precision_score(truth, answers, **weighted)
    )
    assert scores.weighted_f2.value == pytest.approx(metrics.fbeta_score(truth, answers, beta=2, **weighted))
    matrix = [list(row.values()) for row in scores.confusion_matrix.values()]
    assert matrix == metrics.confusion_matrix(truth, answers).tolist()


@pytest.mark.parametrize(("broken", "fixed"), [(5, 0), (4, 0), (12, 4), (3, 9), (2600, 2500)])
def test_mcnemar_agrees_with_scipy(broken, fixed):
    expected = stats.binomtest(broken, broken + fixed, alternative="greater").pvalue
    assert statistics.mcnemar_exact(broken, fixed) == pytest.approx(expected)


def test_the_interval_agrees_with_scipy():
    expected = stats.binomtest(163, 178).proportion_ci(method="wilson")
    assert statistics.wilson_interval(163 / 178, 178) == pytest.approx(tuple(expected))


def test_accuracy_exactly_at_the_floor_passes():
    answers = {(label, answer, None): n for label in "abc" for answer, n in ((label, 7), ("z", 3))}
    assert judge(evaluation(answers), GateSettings(min_accuracy=0.7)).passed


@pytest.mark.parametrize("floor", [0, 0.5, 0.8])
def test_always_answering_the_majority_never_passes(floor):
    verdict = judge(
        evaluation({("ok", "ok", None): 990, ("bad", "ok", None): 10}), GateSettings(min_accuracy=floor)
    )
    assert not verdict.passed
    assert "The model answers 'ok' for every test image." in " ".join(verdict.reasons)


def test_neglecting_a_rare_class_fails_on_balanced_accuracy():
    answers = {("ok", "ok", None): 990, ("bad", "ok", None): 9, ("bad", "bad", None): 1}
    (reason,) = judge(evaluation(answers), GateSettings()).reasons
    assert reason.startswith("The gate declined it. Balanced accuracy on 1,000 test images is 55.0%")


def test_the_recall_floor_names_the_weak_class():
    answers = {("a", "a", None): 50, ("b", "b", None): 40, ("b", "a", None): 10}
    assert judge(evaluation(answers), GateSettings()).passed
    assert "'b' (80.0% of 50)" in judge(evaluation(answers), GateSettings(min_recall=0.9)).reasons[0]


@pytest.mark.parametrize(("broken", "passed"), [(0, True), (4, True), (5, False)])
def test_a_significantly_worse_candidate_is_declined(broken, passed):
    answers = {("a", "a", "a"): 100, ("b", "b", "b"): 100, ("a", "b", "a"): broken}
    verdict = judge(evaluation(answers, live_classes="ab"), GateSettings())
    assert verdict.passed == passed
    assert (
        "could have missed a loss of up to" if passed else "worse than live version 3"
    ) in verdict.reasons[-1]


def test_a_significantly_better_candidate_is_called_better():
    answers = {("a", "a", "a"): 100, ("b", "b", "b"): 100, ("a", "a", "b"): 5}
    assert (
        "is better than live version 3"
        in judge(evaluation(answers, live_classes="ab"), GateSettings()).reasons[-1]
    )


def test_a_smaller_test_admits_to_a_larger_unseen_loss():
    assert statistics.largest_plausible_loss(2, 2, 50) > statistics.largest_plausible_loss(20, 20, 500) > 0


def test_an_added_class_is_reported_and_cannot_hide_a_loss_on_the_others():
    answers = {("a", "a", "a"): 100, ("b", "b", "b"): 100, ("a", "b", "a"): 6, ("new", "new", "a"): 50}
    assert not judge(evaluation(answers, live_classes="ab"), GateSettings()).passed
    del answers["a", "b", "a"]
    assert any(
        "adds 'new'" in r for r in judge(evaluation(answers, live_classes="ab"), GateSettings()).reasons
    )


def test_a_lost_class_is_declined_unless_allowed():
    lacking = evaluation({("a", "a", "a"): 9, ("b", "b", "b"): 9}, live_classes="abc")
    (reason,) = judge(lacking, GateSettings()).reasons
    assert "'c'" in reason
    assert "cumulative" in reason
    assert judge(lacking, GateSettings(allow_lost_classes=True)).passed


@pytest.mark.parametrize(("size", "allowed", "passed"), [(800, 0.2, True), (799, 0.2, False), (100, 1, True)])
def test_a_dataset_may_shrink_only_so_far(size, allowed, passed):
    smaller = evaluation({("a", "a", "a"): 9, ("b", "b", "b"): 9}, size=size, live_classes="ab")
    assert judge(smaller, GateSettings(max_shrink=allowed)).passed == passed
