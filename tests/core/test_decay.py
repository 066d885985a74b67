"""What holds a version for a person, and renaming classes."""

import pytest

from nestling.core.dataset.renames import renamed
from nestling.core.errors import InputError
from nestling.core.gate.regression import BestBaseline, count_label_changes
from nestling.core.gate.verdict import judge
from nestling.core.settings import parse_assignments, resolve
from nestling.core.settings.schema import GateSettings
from tests.core.test_gate import evaluation

LEVEL = {("a", "a", "a"): 50, ("b", "b", "b"): 50}


def labels(counts):
    """`counts` has the images of each (classes before, classes after), with a letter for a class."""
    return count_label_changes(
        (set(old), set(new)) for (old, new), count in counts.items() for _ in range(count)
    )


def verdict(policy=None, **found):
    return judge(evaluation(LEVEL, live_classes="ab").model_copy(update=found), policy or GateSettings())


@pytest.mark.parametrize(("candidate", "held"), [(0.99, False), (0.91, False), (0.90, True)])
def test_a_loss_over_the_limit_against_an_earlier_version_passes_but_is_held(candidate, held):
    best = BestBaseline(version=1, images=100, candidate=candidate, other=0.96)
    assert (verdict(best=best).passed, bool(verdict(best=best).holds)) == (True, held)
    assert not verdict(GateSettings(max_loss=0.06), best=best).holds


def test_the_hold_comes_first_and_names_the_version_and_the_figures():
    first, *_ = verdict(best=BestBaseline(version=1, images=100, candidate=0.85, other=0.96)).reasons
    assert "11.0 points under that of version 1, which was once live: 85.0% against 96.0%" in first


def test_two_of_twenty_classes_swapped_are_held_and_named():
    others = {(name, name): 60 for name in "cdefghijklmnopqrstuvwxyz"}
    (hold,) = verdict(relabelled=labels({("a", "b"): 60, ("b", "a"): 58, **others})).holds
    assert "118 of the 1,558 images" in hold
    assert "60 from 'a' to 'b', 58 from 'b' to 'a'" in hold


@pytest.mark.parametrize(
    ("counts", "many"),
    [
        ({("a", "a"): 475, ("a", "b"): 25, ("b", "b"): 500}, False),
        ({("a", "a"): 7, ("a", "b"): 3, ("b", "b"): 10}, False),
        ({("a", "a"): 440, ("a", "b"): 60, ("b", "b"): 440, ("b", "a"): 60}, True),
        ({("a", "b"): 4, ("b", "b"): 500}, True),
        ({("ab", "a"): 30, ("ab", "ab"): 30, ("c", "c"): 500}, True),
        ({}, False),
    ],
)
def test_corrections_are_not_many_but_a_moved_class_or_a_tenth_of_all_is(counts, many):
    assert labels(counts).many == many


def test_a_rename_follows_chains_takes_any_class_name_and_can_be_repeated():
    given = ["004.Ani=ani", '"009.Blackbird"=black bird', "ani=7", "cafe\u0301=true"]
    table = resolve(parse_assignments(f"labels.rename.{each}" for each in given)).labels.rename
    once = [renamed(name, table) for name in ("004.Ani", "009.Blackbird", "caf\u00e9", "jay")]
    assert once == ["7", "black bird", "true", "jay"] == [renamed(name, table) for name in once]


@pytest.mark.parametrize(
    ("table", "message"),
    [({"a": "b", "b": "a"}, "'a' to 'b' to 'a' is a circle"), ({"a": " "}, "needs a name")],
)
def test_a_rename_that_has_no_meaning_is_refused(table, message):
    with pytest.raises(InputError, match=message):
        resolve({"labels": {"rename": table}})
