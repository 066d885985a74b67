"""Splitting images that have any number of tags."""

import hashlib
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from nestling.analysis.splits import duplicates
from nestling.analysis.splits.assign import Item, assign
from nestling.analysis.splits.ledger import Ledger
from nestling.core.dataset.splits import SPLITS
from nestling.core.errors import InputError
from nestling.core.settings.schema import Split


def items_of(tag_sets):
    return [
        Item(hashlib.sha256(str(at).encode()).hexdigest(), "|".join(tags), bytes(duplicates.SIZE), tags=tags)
        for at, tags in enumerate(tuple(sorted(each)) for each in tag_sets)
    ]


def counts(items, result):
    pairs = zip(items, result.splits, strict=True)
    return Counter((tag, split) for item, split in pairs for tag in item.tags or ["none"])


def long_tailed(seed, images=400):
    chance = np.random.default_rng(seed)
    sets = [
        {tag for tag, share in (("sea", 0.5), ("sun", 0.2)) if chance.random() < share} for _ in range(images)
    ]
    for rare in range(30):
        for at in chance.choice(images, 3 + rare % 3, replace=False):
            sets[at].add(f"rare-{rare}")
    return items_of(sets)


@pytest.mark.parametrize("seed", range(10))
def test_every_rare_tag_is_in_every_split_and_the_common_ones_keep_their_shares(seed):
    items, policy = long_tailed(seed), Split(seed=seed)
    result = assign(items, Ledger.empty(), policy)
    found = counts(items, result)
    assert len(result.classes) == 32
    assert all(found[tag, split] for tag in result.classes for split in SPLITS)
    for tag in ("sea", "sun", "none"):
        total = sum(found[tag, split] for split in SPLITS)
        assert found[tag, "test"] / total == pytest.approx(policy.test, abs=0.04)


def test_a_tag_that_is_too_rare_is_dropped_and_its_images_stay():
    items = items_of([["sea"], ["sun"], [], ["sea", "sun"]] * 5 + [["sea", "whale"], ["whale"]])
    result = assign(items, Ledger.empty(), Split())
    assert result.classes == ["sea", "sun"]
    assert None not in result.splits
    assert [(f.item, f.kind) for f in result.findings] == [(20, "class_too_small"), (21, "class_too_small")]


def test_one_tag_is_not_enough():
    with pytest.raises(InputError, match="at least 2 classes"):
        assign(items_of([["sea"], []] * 10), Ledger.empty(), Split())


def test_a_publishers_test_is_kept_and_only_a_tag_that_it_lacks_is_added_to_it():
    train = [["sea"], ["sun"], [], ["sea", "sun"]] * 10 + [["sea", "whale"]] * 4
    items = items_of(train + [["sea"], ["sun"]] * 3)
    items = [replace(item, split="train" if at < len(train) else "test") for at, item in enumerate(items)]
    result = assign(items, Ledger.empty(), Split())
    assert result.classes == ["sea", "sun", "whale"]
    assert set(result.splits[len(train) :]) == {"test"}
    moved = [
        item.tags for item, split in zip(items[: len(train)], result.splits, strict=False) if split == "test"
    ]
    assert moved == [("sea", "whale")]
    assert counts(items, result)["none", "validation"]


def test_changing_an_images_tags_does_not_move_it():
    items = long_tailed(0)
    first = assign(items, Ledger.empty(), Split())
    again = assign([replace(item, tags=(*item.tags, "zebra")) for item in items], first.ledger, Split())
    assert (again.splits, again.changed) == (first.splits, False)
