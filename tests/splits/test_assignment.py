from collections import Counter

import pytest

from nestling.analysis.splits.ledger import Ledger
from nestling.core.dataset.splits import too_small
from nestling.core.errors import InputError, NestlingError
from tests.splits.made_up import edited, row, run


def counts(rows, result, label):
    found = Counter(
        split for each, split in zip(rows, result.splits, strict=True) if each.example.label == label
    )
    return found["train"], found["validation"], found["test"]


def findings(result):
    return [(finding.row, finding.kind, finding.other) for finding in result.findings]


@pytest.fixture
def pets():
    """20 cats, named 0 to 19, and 20 dogs, named 20 to 39."""
    return [row(at, "cat" if at < 20 else "dog") for at in range(40)]


def test_each_class_is_split_in_proportion():
    rows = [
        row(f"{label}{at}", label) for label, size in [("a", 200), ("b", 20), ("c", 3)] for at in range(size)
    ]
    result = run(rows)
    assert [counts(rows, result, label) for label in "abc"] == [(140, 30, 30), (14, 3, 3), (1, 1, 1)]
    assert counts(rows, run(rows, validation=0.1, test=0.3), "a") == (120, 20, 60)
    assert run(rows, seed=1).splits != result.splits


def test_additions_of_one_image_stay_in_proportion(pets):
    result = run(pets)
    for at in range(40):
        pets.append(row(f"new{at}"))
        result = run(pets, result)
    assert counts(pets, result, "cat") == (42, 9, 9)


def test_an_image_keeps_its_split_through_absence_relabelling_and_new_settings(pets):
    first = run(pets)
    absent = run(pets[20:] + [edited(pet, label="lynx") for pet in pets[:20]], first, seed=5)
    back = run(pets, absent, seed=9, test=0.5)
    assert back.splits == first.splits
    assert (first.changed, absent.changed, back.changed) == (True, False, False)


def test_the_same_file_counts_once_and_is_left_out_if_its_labels_conflict(pets):
    result = run([*pets, pets[0], edited(pets[1], label="dog")])
    assert findings(result) == [
        (1, "conflicting_labels", 41),
        (40, "duplicate", 0),
        (41, "conflicting_labels", 1),
    ]
    assert [at for at, split in enumerate(result.splits) if split is None] == [1, 40, 41]


def test_near_duplicates_with_conflicting_labels_are_both_used_and_reported(pets):
    result = run([*pets, row("copy", "dog", picture=0)])
    [(one, kind, other)] = findings(result)
    assert (kind, {one, other}) == ("conflicting_labels", {0, 40})
    assert None not in result.splits


def test_new_images_follow_relatives_that_are_absent(pets):
    first = run([edited(pet, group=f"g{at}") for at, pet in enumerate(pets)])
    copies = [row(f"copy{at}", pet.example.label, picture=at) for at, pet in enumerate(pets)]
    mates = [row(f"mate{at}", pet.example.label, group=f"g{at}") for at, pet in enumerate(pets)]
    assert run(copies + mates, first, seed=3).splits == first.splits * 2


def test_only_the_new_image_that_would_tie_two_splits_is_left_out(pets):
    pets[0] = edited(pets[0], group="g", split="train")
    first = run(pets)
    held_out = first.splits.index("test")
    result = run([*pets, row("bridge", picture=held_out, group="g"), row("mate", group="g")], first)
    assert result.splits == [*first.splits, None, "train"]
    assert (40, "ties_splits", held_out) in findings(result)
    assert len(result.ledger) == 41


def test_a_group_named_late_moves_nothing_and_leaks_nothing(pets):
    first = run(pets)
    trained, held_out = first.splits.index("train"), first.splits.index("test")
    grouped = [edited(pet, group="g") if at in (trained, held_out) else pet for at, pet in enumerate(pets)]
    second = run(grouped, first)
    assert (second.splits[trained], second.splits[held_out]) == ("train", None)
    assert findings(second) == [(held_out, "ties_splits", None)]
    assert run(pets, second).splits == first.splits


def test_groups_that_span_classes_still_fill_every_split():
    rows = [row(f"{g}{label}{at}", label, group=g) for g in "xyz" for label in "ab" for at in range(5)]
    assert counts(rows, run(rows), "a") == (5, 5, 5)


def test_the_split_field_is_obeyed_for_new_images_only(pets):
    asked = ["train", "validation", "test", "test"] * 10
    first = run([edited(pet, split=split) for pet, split in zip(pets, asked, strict=True)])
    assert (first.splits, first.findings) == (asked, [])
    second = run([edited(pets[0], split="test"), *pets[1:]], first)
    assert (second.splits, findings(second)) == (asked, [(0, "split_overruled", None)])


@pytest.mark.parametrize(("given", "expected"), [("test", (13, 3, 4)), ("validation", (13, 4, 3))])
def test_a_split_that_the_manifest_lacks_is_carved_from_train(pets, given, expected):
    rows = [edited(pet, split="train" if at % 5 else given) for at, pet in enumerate(pets)]
    first = run(rows)
    assert counts(rows, first, "cat") == expected
    assert first.splits[::5] == [given] * 8
    for result in (first, run(rows, first)):
        assert [finding.kind for finding in result.findings] == ["split_carved"] * 2


def test_duplicates_that_ask_for_different_splits_go_to_train(pets):
    result = run([row("a", picture="p", split="test"), row("b", picture="p", split="train"), *pets])
    assert result.splits[:2] == ["train", "train"]
    assert (0, "split_overruled", None) in findings(result)


def test_unconfirmed_rows_never_enter_test(pets):
    first = run(pets)
    held_out = first.splits.index("test")
    doubted = [edited(pet, confirmed=at != held_out) for at, pet in enumerate(pets)]
    guesses = [row(f"guess{at}", confirmed=False, split="test" if at < 3 else None) for at in range(30)]
    second = run(doubted + guesses, first)
    assert second.splits[held_out] is None
    assert set(second.splits[40:]) == {"train", "validation"}
    assert run(pets, second).splits == first.splits


def test_where_a_model_gave_most_labels_some_confirmed_ones_are_kept_to_calibrate_on():
    rows = [row(at, ("cat", "dog")[at % 2], confirmed=at < 60) for at in range(1000)]
    assert Counter(run(rows).splits[:60]) == {"test": 40, "validation": 20}


def test_a_small_class_is_named_and_waits_outside_the_ledger(pets):
    owls = [row(f"owl{at}", "owl") for at in range(3)]
    first = run(pets + owls[:2])
    assert (first.splits[40:], len(first.ledger)) == ([None, None], 40)
    assert {finding.message for finding in first.findings} == {*too_small({"owl": 2, "cat": 3})}
    assert "has 2 images and needs at least 3" in first.findings[0].message
    assert counts(pets + owls, run(pets + owls, first), "owl") == (1, 1, 1)


def test_fewer_than_two_classes_is_an_error_that_gives_the_cause(pets):
    with pytest.raises(
        InputError, match=r"at least 2 classes.*'dog' has 20 images but none for .*at least 2 more"
    ):
        run(pets[:20] + [edited(pet, group="litter") for pet in pets[20:]])
    with pytest.raises(InputError, match="there are none"):
        run([])


def test_a_damaged_or_newer_ledger_is_refused(pets):
    data = run(pets).ledger.to_bytes()
    for damaged in (b"", data[:-1], data[:-1] + bytes([data[-1] ^ 1])):
        with pytest.raises(NestlingError, match="damaged"):
            Ledger.from_bytes(damaged)
    with pytest.raises(NestlingError, match="format 2"):
        Ledger.from_bytes(data[:16] + b"\x02" + data[17:])
    assert len(Ledger.from_bytes(Ledger.empty().to_bytes())) == 0
