"""Scores and verdicts on tags, from made-up probabilities."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn import metrics

from nestling.core.dataset.splits import DatasetRow, Span
from nestling.core.gate.verdict import judge
from nestling.core.settings.schema import GateSettings
from nestling.core.tasks.task import TASKS
from nestling.serving.tasks.multi_label import TagAnswers
from training.tasks.multi_label.evaluation import EVALUATOR

TAGS = ["sea", "sun", "tree"]
SPAN = Span(shard="s", offset=0, length=1)


def tagged(count, seed=0, shares=(0.4, 0.25, 0.1)):
    return np.random.default_rng(seed).random((count, len(shares))) < shares


def model(truth, skill=2.0, seed=1, tags=TAGS):
    logits = (2 * truth - 1) * skill + np.random.default_rng(seed).normal(size=truth.shape)
    return answering(expit(logits), tags)


def answering(probabilities, tags=TAGS):
    return TagAnswers.from_probabilities(tags, np.asarray(probabilities, np.float32))


def evaluate(truth, given, live=None, families=None):
    rows = [
        DatasetRow(
            sha256="0",
            uri="u",
            tags=np.flatnonzero(row).tolist(),
            pixels=SPAN,
            thumbnail=SPAN,
            family=families and families[at],
        )
        for at, row in enumerate(truth)
    ]
    made = EVALUATOR.predictions(rows, TAGS, given)
    comparison = live and EVALUATOR.compare(made, given, live, 3, 1000)
    evaluation = EVALUATOR.evaluation(
        made,
        given,
        test_images=len(rows),
        dataset_size=1000,
        unknown_rate=0,
        inputs={},
        comparison=comparison,
    )
    return TASKS["multi-label"].evaluation.model_validate_json(evaluation.model_dump_json())


def test_the_scores_are_scikit_learns_even_with_ties():
    truth = tagged(300)
    given = answering(model(truth, skill=1).probabilities.round(1))
    scores, chosen = evaluate(truth, given).scores, given.chosen
    expected = metrics.average_precision_score(truth, given.probabilities)
    assert scores.mean_average_precision.value == pytest.approx(expected)
    assert scores.macro_f1.value == pytest.approx(metrics.f1_score(truth, chosen, average="macro"))
    assert scores.micro_f1.value == pytest.approx(metrics.f1_score(truth, chosen, average="micro"))
    assert scores.exact_match.value == pytest.approx(metrics.accuracy_score(truth, chosen))
    figures = [(t.precision, t.recall.value, t.f1.value, t.support) for t in scores.per_class.values()]
    assert figures == pytest.approx(np.transpose(metrics.precision_recall_fscore_support(truth, chosen)))


def test_the_intervals_of_small_tests_hold_the_figures_of_a_large_one():
    names = ("mean_average_precision", "macro_f1", "micro_f1")
    whole = evaluate(truth := tagged(10_000), model(truth, skill=1.2)).scores
    small = [evaluate(t := tagged(80, seed), model(t, 1.2, seed + 500)).scores for seed in range(100)]
    for name in names:
        held = [getattr(s, name).low <= getattr(whole, name).value <= getattr(s, name).high for s in small]
        assert np.mean(held) >= 0.93, name


def test_copies_within_a_family_narrow_no_interval():
    truth = tagged(60)
    given = model(truth, skill=1)
    alone = evaluate(truth, given).scores
    copies = answering(given.probabilities.repeat(5, axis=0))
    copied = evaluate(truth.repeat(5, axis=0), copies, families=[at // 5 for at in range(300)]).scores
    for name in ("mean_average_precision", "macro_f1", "micro_f1", "exact_match"):
        assert getattr(copied, name).low == pytest.approx(getattr(alone, name).low)


def test_a_tag_that_no_image_has_counts_only_by_its_false_alarms():
    truth = tagged(50, shares=(0.5, 0.5, 0))
    scores = evaluate(truth, answering(truth | [False, False, True])).scores
    assert list(scores.per_class) == ["sea", "sun"]
    assert (scores.macro_f1.value, scores.exact_match.value) == (1, 0)
    assert scores.micro_f1.value < 0.7


def test_a_good_model_passes_on_both_floors():
    verdict = judge(evaluate(truth := tagged(200), model(truth, skill=3)), GateSettings())
    assert verdict.passed
    leads = [reason.split(" on ")[0] for reason in verdict.reasons]
    assert leads == ["It passed the gate. Mean average precision", "Macro F1"]


def test_a_model_that_ranks_well_and_never_gives_a_tag_is_declined():
    truth = tagged(200)
    evaluation = evaluate(truth, answering(truth * [0.9, 0.9, 0.4]))
    assert evaluation.headline.value == 1
    macro, recall = judge(evaluation, GateSettings(min_recall=0.5)).reasons
    assert macro.startswith("The gate declined it. Macro F1 on 200 test images is 66.7%")
    assert "Its weakest tag is 'tree', found in 0 of" in macro
    assert "'tree' (0.0% of" in recall


def test_giving_every_tag_is_declined_where_it_would_meet_the_floors():
    truth = tagged(200, shares=(0.9, 0.9, 0.9))
    verdict = judge(evaluate(truth, answering(np.ones(truth.shape))), GateSettings())
    (reason,) = verdict.reasons
    assert "The model gives every test image the same tags." in reason


@pytest.mark.parametrize(
    ("skill", "passed", "words"),
    [(1.2, False, "is worse than"), (2, True, "is not shown to be worse than"), (4, True, "is better than")],
)
def test_the_candidate_is_tested_against_the_live_version(skill, passed, words):
    truth = tagged(300)
    evaluation = evaluate(truth, model(truth, skill), live=model(truth, 2, seed=2))
    verdict = judge(evaluation, GateSettings(min_accuracy=0))
    assert verdict.passed == passed
    assert f"It {words} live version 3" in verdict.reasons[-1 if passed else 0]
    assert evaluation.comparison.headlines[0] == evaluation.headline.value


@pytest.mark.parametrize("fault", ["missed", "given wrongly"])
def test_a_tag_that_gets_clearly_worse_is_declined_by_name_though_another_gets_better(fault):
    truth = tagged(400, shares=(0.3, 0.3, 0.3))
    ours, theirs = truth.copy(), truth.copy()
    ours[np.flatnonzero(truth[:, 2] == (fault == "missed"))[:30], 2] ^= True
    theirs[np.flatnonzero(truth[:, 0])[:30], 0] = False
    (reason,) = judge(evaluate(truth, answering(ours), answering(theirs)), GateSettings()).reasons
    assert "Its F1 is clearly worse than live version 3's for 'tree' (" in reason


@pytest.mark.parametrize(("families", "p"), [(None, 2**-6), ([0] * 3 + [1] * 3 + [None] * 34, 2**-2)])
def test_the_paired_test_counts_the_families_whose_answers_changed(families, p):
    truth = np.tile([True, True, False], (40, 1))
    worse = truth.copy()
    worse[:6, 0] = False
    comparison = evaluate(truth, answering(worse), answering(truth), families).comparison
    assert (comparison.broken, comparison.fixed) == (6, 0)
    assert comparison.test.p_worse == pytest.approx(p, rel=0.4)


def test_models_that_agree_on_a_small_test_could_still_hide_a_loss():
    truth = tagged(20)
    test = evaluate(truth, answering(truth), answering(truth)).comparison.test
    assert (test.p_worse, test.p_better) == (1, 1)
    assert test.largest_plausible_loss > 0.1


def test_only_shared_tags_are_compared_and_merged_ones_count_as_one():
    truth = tagged(100)
    halves = truth[:, :1] & (np.arange(100)[:, None] % 2 == [0, 1])
    live = answering(np.column_stack([halves, truth[:, 1], ~truth[:, 2]]), ["sea", "sea", "sun", "cloud"])
    evaluation = evaluate(truth, answering(truth), live)
    comparison = evaluation.comparison
    assert (comparison.added_classes, comparison.lost_classes) == (["tree"], ["cloud"])
    assert (comparison.live.macro_f1.value, comparison.headlines) == (1, (1, 1))
    assert "lacks classes" in judge(evaluation, GateSettings()).reasons[0]
