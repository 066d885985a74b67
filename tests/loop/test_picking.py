"""Which images are picked, from made-up embeddings."""

from collections import Counter

import numpy as np
import pytest

from nestling.analysis.active_learning import pick
from nestling.serving.calibration import PriorCorrection
from nestling.serving.policies import Policy
from nestling.serving.tasks import answer_types
from training.tasks.uncertainty import UNCERTAINTY

RNG = np.random.default_rng(0)
# Ten tight groups of forty.
GROUPS = np.arange(400) // 40
EMBEDDINGS = np.float32(RNG.normal(0, 1, (10, 32))[GROUPS] + RNG.normal(0, 0.1, (400, 32)))
EVERY, NONE = np.arange(400), np.zeros(400, bool)


def test_a_group_of_unknowns_comes_first_however_sure_the_answers():
    unknown = GROUPS == 9
    picks = pick(EMBEDDINGS, np.float32(unknown), unknown, EVERY, 20)
    assert Counter(each.kind for each in picks) == {"new": 9, "unsure": 9, "random": 2}
    assert {GROUPS[each.row] for each in picks[:9]} == {9}


def test_anomalies_come_first_by_their_scores_though_their_embeddings_are_like_the_rest():
    anomalies = np.zeros(400, np.float32)
    anomalies[5::20] = np.linspace(2, 3, 20)
    picks = pick(EMBEDDINGS, np.ones(400, np.float32), NONE, EVERY, 8, anomalies=anomalies)
    assert picks[:4] == [(row, "anomaly") for row in (385, 365, 345, 325)]
    assert {each.kind for each in picks[4:]} == {"unsure"}


def test_the_unsure_are_unlike_each_other():
    margin = np.ones(400, np.float32)
    margin[:9], margin[[40, 80, 120]] = 0.01, 0.2
    assert sorted(GROUPS[each.row] for each in pick(EMBEDDINGS, margin, NONE, EVERY, 4)) == [0, 1, 2, 3]


def test_the_random_ones_do_not_depend_on_the_model():
    def drawn(seed):
        margin = np.random.default_rng(seed).random(400, np.float32)
        return [
            each.row for each in pick(EMBEDDINGS, margin, margin < 0.1, EVERY, 100) if each.kind == "random"
        ]

    assert (len(drawn(1)), drawn(1)) == (10, drawn(2))


@pytest.mark.parametrize("candidates", [EVERY[:0], EVERY[:1], EVERY[::9]])
def test_a_pool_that_is_too_small_is_given_whole_and_once(candidates):
    picks = pick(EMBEDDINGS, np.zeros(400, np.float32), GROUPS > 4, candidates, 100)
    assert sorted(each.row for each in picks) == candidates.tolist()


def test_a_tags_margin_is_measured_from_its_own_threshold():
    margins = UNCERTAINTY["multi-label"].margins(np.float32([[0.21, 0.99], [0.5, 0.99]]), (0.2, 0.5))
    assert margins == pytest.approx([0.0125, 0.375], abs=1e-4)


@pytest.mark.parametrize(
    ("task", "thresholds", "words"),
    [("single-label", None, "owl (50%) or cat (30%)"), ("multi-label", (0.9, 0.25, 0.9), "has dog (20%)")],
)
def test_a_labeller_is_told_what_the_model_is_unsure_of(task, thresholds, words):
    probabilities = np.float32([[0.3, 0.2, 0.5]])
    answers = answer_types()[task].from_probabilities(["cat", "dog", "owl"], probabilities, thresholds)
    assert words in UNCERTAINTY[task].explain(answers, 0)


def test_a_labeller_is_told_why_a_lopsided_answer_is_unsure_and_why_the_likeliest_class_is_not_given():
    classes, rare = ["anomaly", "normal"], PriorCorrection(bias=[-6, 0])
    policy = Policy(classes, {"anomaly": {"*": 1000}})
    kind = answer_types()["single-label"]
    answers = kind.from_probabilities(classes, np.float32([[0.45, 0.55]]), policy=policy).corrected(rare)
    assert answers.probabilities[0, 1] > 0.995
    assert UNCERTAINTY["single-label"].explain(answers, 0) == (
        "It is among the least sure answers: normal (55%) or anomaly (45%), were all classes equally common. "
        "normal is likeliest, but that answer would risk a higher cost."
    )
