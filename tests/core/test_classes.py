"""The gate's rules on each class and on all the held-out answers, on made-up scores."""

import numpy as np
import pytest

from benchmarks.gate import share_declined
from nestling.core.gate.evidence import GateEvidence, PooledScores
from nestling.core.gate.verdict import judge
from nestling.core.settings.schema import GateSettings
from tests.core.test_doubts import evaluation, right
from tests.core.test_gate import evaluation as by_image
from training.evaluation.evidence import score_slices

OTHERS = {(name, name, name): 100 for name in ("dent", "hole", "spot", "stain")}
SIX = ["crack", "ok", "dent", "hole", "spot", "stain"]


def verdict(tested, out_of_fold=None, live=None, settings=None, **evidence):
    """Both count the images of each (truth, candidate's answer, live model's answer)."""
    out_of_fold = out_of_fold or {}
    both = by_image({kind: tested.get(kind, 0) + out_of_fold.get(kind, 0) for kind in tested | out_of_fold})
    pooled = PooledScores(images=both.test_images, judged=both.judged, recalls=both.recalls)
    made = by_image(tested, live_classes=live)
    made.families, made.evidence = made.test_images, GateEvidence(pooled=pooled, **evidence)
    return judge(made, settings or GateSettings())


@pytest.mark.parametrize("found", [0, 10])
def test_a_class_that_collapses_is_declined_by_name_though_the_whole_is_no_worse(found):
    cracks = {("crack", "ok", "crack"): 20 - found, ("crack", "crack", "crack"): found}
    given = verdict(OTHERS | cracks | {("ok", "ok", "ok"): 200, ("ok", "ok", "crack"): 20}, live=SIX)
    assert given.reasons[0] == (
        f"The gate declined it. Its recall is clearly worse than live version 3's for 'crack' "
        f"({found / 20:.1%} against 100.0% on 20 test images). "
        f"Its weakest class is 'crack', with {found} of 20 test images found."
    )


def test_one_of_twenty_small_classes_can_be_clearly_worse():
    steady = {(name, name, name): 9 for name in "bcdefghijklmnopqrst"}
    traded = {("b", "c", "b"): 2, ("c", "c", "b"): 4, ("d", "d", "b"): 3}
    fallen = {("a", "a", "a"): 3, ("a", "b", "a"): 6}
    assert (
        "for 'a' (33.3% against" in verdict(steady | traded | fallen, live="abcdefghijklmnopqrst").reasons[0]
    )


def test_a_small_loss_in_a_large_class_is_no_objection_if_another_gains():
    answers = {("a", "a", "a"): 980, ("a", "b", "a"): 20, ("b", "b", "b"): 80, ("b", "b", "a"): 20}
    assert verdict(answers, live="ab").passed


@pytest.mark.parametrize(
    ("tested", "missed", "found", "words"),
    [
        (1, 5, 0, "0 of 6 held-out images"),
        (20, 0, 90, "0 of 20 test images"),
        (2, 1, 9, None),
        (1, 1, 0, None),
    ],
)
def test_a_first_version_that_never_finds_a_class_is_declined_unless_chance_explains_it(
    tested, missed, found, words
):
    test = OTHERS | {("ok", "ok", "ok"): 100, ("crack", "ok", "ok"): tested}
    given = verdict(test, {("crack", "ok", "ok"): missed, ("crack", "crack", "ok"): found})
    assert given.passed == (words is None)
    assert words is None or f"It never finds 'crack' ({words})." in given.reasons[0]
    assert "Its weakest class is 'crack'" in given.reasons[0]


def test_luck_on_six_test_images_does_not_pass_a_model_at_chance():
    lucky = {("a", "a", None): 3, ("b", "b", None): 2, ("b", "a", None): 1}
    given = verdict(lucky, right(9, 17), shrunk=3000 / 224)
    assert (given.passed, given.inconclusive) == (False, False)
    assert "on all 40 held-out images is 57.5%" in given.reasons[0]
    assert "shrunk 13 times" in given.reasons[1]
    honest = verdict(lucky, right(95, 100), shrunk=3000 / 224)
    assert (honest.passed, honest.inconclusive, honest.remarks) == (True, False, ())


def test_noisy_training_labels_do_not_overrule_a_test_that_is_clear():
    assert verdict(right(48, 50), right(140, 200)).passed


@pytest.mark.parametrize(
    ("evidence", "words"),
    [({"leaking": ["a"]}, "its test is known to leak"), ({"left_out": {"ok": 80}}, "leave out 'ok' (80 im")],
)
def test_a_leak_or_a_missing_class_is_held_with_that_reason_first(evidence, words):
    given = verdict(right(50, 50), **evidence)
    assert given.passed
    assert words in given.holds[0]
    assert given.reasons[0] == f"{given.holds[0]} {given.weakest}"


def test_an_earlier_releases_evaluation_meets_none_of_these_rules():
    old = by_image(OTHERS | {("ok", "ok", "ok"): 100, ("crack", "ok", "crack"): 20})
    assert judge(old, GateSettings()).passed


def test_many_shots_of_one_broken_object_do_not_make_a_class_worse():
    objects = {("a", "a", "a"): 10, ("b", "b", "b"): 8, ("b", "a", "b"): 2}
    assert judge(evaluation(objects, shots=10), GateSettings()).passed


@pytest.mark.parametrize(("classes", "tested"), [(3, 20), (20, 3), (20, 9)])
def test_the_rules_on_classes_seldom_stop_honest_growth(classes, tested):
    assert share_declined(classes, tested, trials=100) <= 0.02
    assert share_declined(classes, tested, trials=10, collapsed_to=0) == 1


def slices(right, shots=1, **columns):
    cells = [dict(zip(columns, each, strict=True)) for each in zip(*columns.values(), strict=True)]
    return score_slices(cells * shots, list(right) * shots, list(range(len(cells))) * shots, 0.05)


def test_a_slice_that_is_clearly_worse_is_named_and_its_interval_counts_objects():
    right = [True] * 58 + [False] * 2 + [True, False] * 10
    columns = {"site": "a" * 30 + "b" * 30 + "c" * 20, "serial": list(map(str, range(80))), "lot": "x" * 80}
    once, often = slices(right, **columns), slices(right, shots=5, **columns)
    assert [(each.value, each.images, each.worse) for each in once] == [
        ("a", 30, False),
        ("b", 30, False),
        ("c", 20, True),
    ]
    assert [each.interval for each in often] == [each.interval for each in once]
    given = verdict({("a", "a", None): 50, ("b", "b", None): 50}, slices=once)
    assert (given.passed, given.holds) == (True, ())
    assert "clearly worse where site is 'c' (50.0% of 20 held-out images" in given.reasons[1]


def test_chance_seldom_names_one_of_many_equal_slices():
    chance, named = np.random.default_rng(0), 0
    for _ in range(60):
        columns = {name: chance.choice(list("abcdefgh"), 200).tolist() for name in ("site", "camera")}
        named += any(each.worse for each in slices((chance.random(200) < 0.85).tolist(), **columns))
    assert named <= 3
