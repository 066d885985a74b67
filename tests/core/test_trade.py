"""The gate on a student: its teacher's score, and the hold when a project first moves to one."""

import pytest

from nestling.core.gate.trade import Footprint, TeacherScore
from nestling.core.gate.verdict import judge
from nestling.core.settings.schema import GateSettings
from tests.core.test_gate import evaluation

LIGHT, HEAVY = Footprint(megabytes=9.1, milliseconds=8), Footprint(megabytes=88, milliseconds=190)


def verdict_on_student(broken, live=HEAVY):
    answers = {("a", "a", "a"): 100 - broken, ("b", "b", "b"): 100, ("a", "b", "a"): broken}
    scores = evaluation(answers, live_classes="ab")
    scores.footprint, scores.heavier_live = LIGHT, live
    scores.teacher = TeacherScore(student=scores.headline.value, teacher=0.99, footprint=HEAVY)
    return judge(scores, GateSettings())


@pytest.mark.parametrize(("broken", "accuracy"), [(1, "99.5%"), (20, "90.0%")])
def test_a_first_students_loss_is_a_hold_that_shows_the_trade(broken, accuracy):
    verdict = verdict_on_student(broken)
    assert verdict.passed
    assert f"{accuracy} against 100.0% for live version 3" in verdict.reasons[0]
    assert "9.1 MB and 8 ms an image against 88 MB and 190 ms an image" in verdict.holds[0]
    assert any("worse than live version 3" in hold for hold in verdict.holds) == (broken == 20)


def test_a_first_student_that_loses_nothing_is_not_held():
    verdict = verdict_on_student(0)
    assert verdict.passed
    assert not verdict.holds


def test_a_student_that_is_worse_than_the_live_student_is_declined():
    assert not verdict_on_student(20, live=None).passed


def test_a_student_under_the_floor_is_declined_and_shown_beside_its_teacher():
    verdict = verdict_on_student(60)
    assert not verdict.passed
    assert any("accuracy is 70.0%, and its teacher's is 99.0%" in reason for reason in verdict.reasons)
