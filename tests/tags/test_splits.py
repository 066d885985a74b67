"""Splitting images that have any number of tags."""

from collections import Counter
from functools import partial

import numpy as np
import pytest

from nestling.core.dataset.splits import SPLITS
from nestling.core.errors import InputError
from nestling.core.settings.schema import SplitSettings
from tests.splits.made_up import edited, run, tagged

run_tags = partial(run, task="multi-label")


def rows_of(tag_sets):
    return [tagged(at, tags) for at, tags in enumerate(tag_sets)]


def counts(rows, result):
    pairs = zip(rows, result.splits, strict=True)
    return Counter((tag, split) for each, split in pairs for tag in each.example.tags or ["none"])


def long_tailed(seed, images=400):
    chance = np.random.default_rng(seed)
    sets = [
        {tag for tag, share in (("sea", 0.5), ("sun", 0.2)) if chance.random() < share} for _ in range(images)
    ]
    for rare in range(30):
        for at in chance.choice(images, 3 + rare % 3, replace=False):
            sets[at].add(f"rare-{rare}")
    return rows_of(sets)


@pytest.mark.parametrize("seed", range(10))
def test_every_rare_tag_is_in_every_split_and_the_common_ones_keep_their_shares(seed):
    rows = long_tailed(seed)
    result = run_tags(rows, seed=seed)
    found = counts(rows, result)
    assert len(result.classes) == 32
    assert all(found[tag, split] for tag in result.classes for split in SPLITS)
    for tag in ("sea", "sun", "none"):
        total = sum(found[tag, split] for split in SPLITS)
        assert found[tag, "test"] / total == pytest.approx(SplitSettings().test, abs=0.04)


def test_a_tag_that_is_too_rare_is_dropped_and_its_images_stay():
    rows = rows_of([["sea"], ["sun"], [], ["sea", "sun"]] * 5 + [["sea", "whale"], ["whale"]])
    result = run_tags(rows)
    assert result.classes == ["sea", "sun"]
    assert None not in result.splits
    assert [(f.row, f.kind) for f in result.findings] == [(20, "class_too_small"), (21, "class_too_small")]


def test_one_tag_is_not_enough():
    with pytest.raises(InputError, match="at least 2 classes"):
        run_tags(rows_of([["sea"], []] * 10))


def test_a_publishers_test_is_kept_and_only_a_tag_that_it_lacks_is_added_to_it():
    train = [["sea"], ["sun"], [], ["sea", "sun"]] * 10 + [["sea", "whale"]] * 4
    rows = rows_of(train + [["sea"], ["sun"]] * 3)
    rows = [edited(each, split="train" if at < len(train) else "test") for at, each in enumerate(rows)]
    result = run_tags(rows)
    assert result.classes == ["sea", "sun", "whale"]
    assert set(result.splits[len(train) :]) == {"test"}
    moved = [
        each.example.tags
        for each, split in zip(rows[: len(train)], result.splits, strict=False)
        if split == "test"
    ]
    assert moved == [("sea", "whale")]
    assert counts(rows, result)["none", "validation"]


def test_changing_an_images_tags_does_not_move_it():
    rows = long_tailed(0)
    first = run_tags(rows)
    again = run_tags([edited(each, tags=(*each.example.tags, "zebra")) for each in rows], first)
    assert (again.splits, again.changed) == (first.splits, False)
