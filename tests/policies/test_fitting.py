"""A policy is fitted on some made-up answers, and held to its word on fresh ones."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binom

from nestling.analysis.thresholds.costs import PositiveClass
from nestling.analysis.thresholds.precision import RISK, STARTS, min_sample_size
from nestling.core.errors import InputError
from nestling.core.gate.rules import guarantee_refusal
from nestling.core.settings import parse_assignments, resolve
from nestling.core.settings.decision import DecisionSettings
from nestling.core.tasks.task import TASKS
from nestling.serving.policies import CostMatrix, Policy
from tests.policies.made_up import CLASSES, SHARES, draw, draw_tags
from training.export.held_out import HeldOutAnswers

DEAR_MISS = {"*": {"fine": 50}}
FRESH = draw(40_000, seed=999)


def cost(drawn, chosen, costs=DEAR_MISS):
    return CostMatrix(costs, CLASSES).table[drawn.truth.argmax(axis=1), chosen].mean()


def precision(drawn, answers):
    return (answers.chosen & drawn.truth).any(axis=1)[~answers.review].mean()


def test_a_named_pair_has_its_own_cost_and_of_two_wildcards_the_greater_counts():
    costs = {"crack": {"*": 20, "stain": 0}, "*": {"fine": 50, "*": 2}}
    assert CostMatrix(costs, CLASSES).table.tolist() == [[0, 50, 0], [2, 0, 2], [2, 50, 0]]


def test_answers_cost_about_as_little_as_knowing_the_true_chances_would_allow():
    fitted = draw(1500).held_out().fit(DecisionSettings(costs=DEAR_MISS))
    ideal = Policy(CLASSES, DEAR_MISS, bias=np.log(SHARES).tolist())
    least, ours = (
        cost(FRESH, FRESH.under(ideal).labels),
        cost(FRESH, FRESH.fitted_by(fitted).labels),
    )
    assert ours < 1.1 * least
    assert ours < 0.8 * cost(FRESH, FRESH.probabilities.argmax(axis=1))
    assert ours < 0.8 * cost(FRESH, FRESH.under(Policy(CLASSES, DEAR_MISS)).labels)


def test_a_sample_with_even_classes_gives_the_shares_of_the_whole():
    whole = draw(20_000)
    labels = whole.truth.argmax(axis=1)
    rows = np.sort(np.concatenate([np.flatnonzero(labels == label)[:700] for label in range(3)]))
    kept = HeldOutAnswers.of(labels, rows, whole.probabilities[rows])
    sample = whole._replace(truth=whole.truth[rows], probabilities=kept.probabilities, families=rows)
    odds = np.exp(sample.held_out(kept.weights).about.offsets)
    assert odds / odds.sum() == pytest.approx(SHARES, abs=0.04)


def test_held_out_answers_stay_within_their_size(monkeypatch):
    monkeypatch.setattr("training.export.held_out.MAX_PROBABILITIES", 300)
    whole = draw(1000)
    kept = HeldOutAnswers.of(whole.truth.argmax(axis=1), np.arange(1000), whole.probabilities)
    assert kept.probabilities.shape == (100, 3)
    assert np.array_equal(kept.probabilities, whole.probabilities[np.sort(kept.rows)])


@pytest.mark.parametrize("shots", [1, 4])
def test_a_promise_holds_on_new_images_and_most_are_answered(shots):
    policies = (
        draw(800, seed, shots=shots).held_out().fit(DecisionSettings(min_precision=0.98))
        for seed in range(20)
    )
    answers = [FRESH.fitted_by(policy) for policy in policies]
    assert sum(precision(FRESH, each) >= 0.98 for each in answers) >= 19
    assert np.mean([each.review.mean() for each in answers]) < 0.2


def test_more_photos_of_the_same_objects_promise_nothing_more():
    few, shot_often = (draw(100, skill=9, shots=shots).held_out() for shots in (1, 10))
    assert (
        few.fit(DecisionSettings(min_precision=0.98)).guarantees
        == shot_often.fit(DecisionSettings(min_precision=0.98)).guarantees
    )
    assert shot_often.fit(DecisionSettings(min_precision=0.98)).answers.review.all()


def test_a_refusal_says_how_much_data_would_do_and_that_much_does():
    wanted = DecisionSettings(min_precision=0.98)
    needed = min_sample_size(0.98)
    assert binom.pmf(0, needed, 0.02) <= RISK / STARTS < binom.pmf(0, needed - 1, 0.02)
    promises = draw(100, skill=9).held_out().fit(wanted).guarantees
    assert "too little data: if the figures hold, about 210 more labelled objects" in guarantee_refusal(
        promises, 0.98
    )
    assert guarantee_refusal(draw(310, skill=9).held_out().fit(wanted).guarantees, 0.98) is None
    assert guarantee_refusal(draw(needed - 1, skill=9).held_out().fit(wanted).guarantees, 0.98)


def test_a_model_that_is_often_wrong_is_not_told_that_more_data_would_do():
    promises = (
        draw(600, skill=0.3, shares=[1 / 3] * 3)
        .held_out()
        .fit(DecisionSettings(min_precision=0.98))
        .guarantees
    )
    assert "too often wrong" in guarantee_refusal(promises, 0.98)


def test_one_wrong_label_among_the_surest_does_not_end_the_promise():
    drawn = draw(1000, skill=5)
    surest = drawn.probabilities[:, 1].argmax()
    drawn.truth[surest] = [True, False, False]
    assert drawn.held_out().fit(DecisionSettings(min_precision=0.98)).scores.review < 0.05


def test_an_answer_that_is_only_cheap_is_never_sure_and_an_unknown_image_is_reviewed():
    held = draw(2000).held_out()
    cheap, both = (
        FRESH.fitted_by(held.fit(DecisionSettings(costs=DEAR_MISS, min_precision=p))) for p in (0, 0.9)
    )
    assert np.array_equal(cheap.labels, both.labels)
    overruled = both.labels != both.probabilities.argmax(axis=1)
    assert overruled.any()
    assert both.review[overruled].all()
    assert precision(FRESH, both) >= 0.9
    for answers, reviewed in ((both, True), (cheap, False)):
        strange = replace(answers, unknown=np.ones(40_000, bool))
        assert set(strange.review.tolist()) == {reviewed}


def test_each_tag_gets_its_threshold_from_its_costs():
    held, fresh = draw_tags(1000).held_out(), draw_tags(20_000, seed=1)
    fitted = held.fit(DecisionSettings(costs={"crack": {"*": 9}, "*": {"stain": 3}}))
    answers = fresh.under(fitted.policy)
    assert answers.thresholds == pytest.approx((0.1, 0.4, 0.75))
    stored = fitted.policy.document()
    assert fresh.under(Policy.from_document(CLASSES, stored)).thresholds == answers.thresholds
    del stored["keeps_thresholds"]  # A released card goes on answering as it was judged.
    assert fresh.under(Policy.from_document(CLASSES, stored)).thresholds == pytest.approx((0.1, 0.5, 0.75))
    sample, plain = fresh.held_out().sample, fresh.under(held.fit(DecisionSettings()).policy)
    assert plain.thresholds == (0.4,) * 3
    assert sample.mean_cost(answers.chosen, fitted.costs) < 0.8 * sample.mean_cost(plain.chosen, fitted.costs)


def test_each_tag_has_its_own_promise_and_a_rare_one_is_refused():
    fresh, kept = draw_tags(20_000, seed=999), []
    for seed in range(10):
        fitted = draw_tags(1500, seed).held_out().fit(DecisionSettings(min_precision=0.95))
        assert "for 'stain', so every image that is given such a tag" in guarantee_refusal(
            fitted.guarantees, 0.95
        )
        answers = fresh.under(fitted.policy)
        trusted = answers.chosen & ~answers.review[:, None]
        assert not trusted[:, 2].any()
        assert answers.review.mean() < 0.25
        kept += [fresh.truth[trusted[:, tag], tag].mean() >= 0.95 for tag in (0, 1)]
    assert np.mean(kept) >= 1 - RISK


@pytest.mark.parametrize("focus", [PositiveClass("fine", others=True), PositiveClass("crack")])
@pytest.mark.parametrize("miss", [True, False])
def test_moving_a_cost_moves_those_mistakes_and_no_others(focus, miss):
    before = DecisionSettings(
        costs={"crack": {"*": 70, "fine": 9}, "fine": {"stain": 4}, "*": {"stain": 30, "crack": 6}}
    )
    after = focus.repriced(before, 5, miss=miss, exclusive=True)
    after.check(CLASSES, TASKS["single-label"].exclusive_classes)
    sought = np.array([(name == focus.name) != focus.others for name in CLASSES])
    moved = np.outer(sought, ~sought) if miss else np.outer(~sought, sought)
    expected = np.where(moved, 5, CostMatrix(before.costs, CLASSES).table)
    assert CostMatrix(after.costs, CLASSES).table.tolist() == expected.tolist()


def test_the_settings_that_are_shown_can_be_given_back():
    decision = DecisionSettings(costs={'004.Ani "x"': {"*": 0.5}, "*": {"a b": 1e6}}, min_precision=0.995)
    assert resolve(parse_assignments(decision.assignments)).decision == decision


@pytest.mark.parametrize(
    ("setting", "task", "words"),
    [
        ("costs.Crak.*=5", "single-label", "no class 'Crak'. Did you mean 'crack'"),
        ("costs.crack.crack=5", "single-label", "is a right answer"),
        ("costs.crack.fine=5", "multi-label", "each tag is decided by itself"),
        ("costs.crack=5", "single-label", "TRUTH.ANSWER"),
        ("costs.crack.*=-1", "single-label", "cannot be -1"),
        ("min_precision=98", "single-label", "cannot be 98"),
    ],
)
def test_a_slip_in_the_settings_is_explained(setting, task, words):
    with pytest.raises(InputError, match=words):
        resolve(parse_assignments([f"decision.{setting}"])).decision.check(
            CLASSES, TASKS[task].exclusive_classes
        )
