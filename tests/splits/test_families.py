"""Relatives are found from features alone. Here a shot is its object's vector, plus a little noise."""

from collections import Counter, defaultdict

import numpy as np
import pytest

from nestling.analysis.splits.constraints import similarity_edges
from nestling.analysis.splits.families import families_of, has_relative
from tests.splits.made_up import row, run, tagged

WIDTH = 300


def normal(*seed):
    return np.random.default_rng(list(map(ord, repr(seed)))).normal(size=WIDTH).astype(np.float32)


def vector(label, thing, shot, noise=0.25):
    return 2 * normal(label) + normal(label, thing) + noise * normal(label, thing, shot)


def shots(things, each, labels="ab"):
    return [(label, thing, shot) for label in labels for thing in things for shot in range(each)]


@pytest.fixture
def split():
    """Splits (label, object, shot) photos. Returns the assignment, and the splits that each object is in."""

    def split(photos, after=None, use_features=True, features=vector, fields=lambda *photo: {}):
        rows = [row(photo, photo[0], **fields(*photo)) for photo in photos]
        vectors = {each.sha256: features(*photo) for each, photo in zip(rows, photos, strict=True)}
        edges = (
            similarity_edges(rows, lambda hashes: np.array([vectors[h] for h in hashes]))
            if use_features
            else []
        )
        result = run(rows, after, edges)
        places = defaultdict(set)
        for photo, name in zip(photos, result.splits, strict=True):
            places[photo[:2]].update([name] if name else [])
        return result, places

    return split


def kinds(result):
    return Counter(finding.kind for finding in result.findings)


def test_the_shots_of_one_object_share_a_split_and_a_family(split):
    result, places = split(shots(range(20), 4))
    assert all(len(names) == 1 for names in places.values())
    assert Counter(result.splits) == {"train": 112, "validation": 24, "test": 24}
    assert list(Counter(result.families).values()) == [4] * 40
    assert kinds(result) == {"relative": 120}


@pytest.mark.parametrize("size", [3, 5, 12, 200])
def test_unrelated_images_are_split_as_without_the_similarity_graph(split, size):
    photos = shots(range(size), 1, "abcd")
    result, _ = split(photos)
    assert (result.splits, result.findings) == (split(photos, use_features=False)[0].splits, [])


def test_a_long_video_is_one_family(split):
    result, _ = split(
        shots(range(4), 80) + shots(range(4, 100), 1), features=lambda *p: vector(*p, noise=0.1)
    )
    assert sorted(Counter(result.families).values()) == [1] * 192 + [80] * 8


def test_a_class_that_is_one_long_chain_is_still_split(split):
    walk = np.cumsum([normal(step) for step in range(90)], axis=0) / 8
    result, _ = split(
        shots(range(90), 1), features=lambda *p: walk[p[1]] + 2 * normal("a") if p[0] == "a" else vector(*p)
    )
    assert set(result.splits[:90]) == {"train", "validation", "test"}
    assert max(Counter(result.families).values()) <= 45
    assert kinds(result)["too_few_objects"] == 1


def test_new_shots_join_their_family_which_keeps_its_number(split):
    first, before = split(shots(range(20), 2))
    second, after = split(shots(range(20), 5), first)
    assert after == before
    assert set(second.families) == set(first.families)


def test_neither_row_order_nor_a_second_run_changes_anything(split):
    photos = shots(range(20), 3)
    first, _ = split(photos)
    backwards, _ = split(photos[::-1])
    again, _ = split(photos, first)
    assert (backwards.splits[::-1], backwards.families[::-1]) == (first.splits, first.families)
    assert (again.splits, again.families, again.changed) == (first.splits, first.families, False)


def test_an_old_ledgers_test_images_sit_out_if_they_have_relatives_in_training(split):
    photos = shots(range(20), 4) + shots(range(20, 60), 1)
    old, was = split(photos, use_features=False)
    now, places = split(photos, old)
    leaked = [at for at, p in enumerate(photos) if old.splits[at] == "test" and was[p[:2]] != {"test"}]
    assert leaked
    assert [f.row for f in now.findings if f.kind == "left_out_of_test"] == leaked
    assert now.splits == [None if at in leaked else name for at, name in enumerate(old.splits)]
    assert now.ledger.to_bytes() == old.ledger.to_bytes()
    assert all(names == {"test"} for names in places.values() if "test" in names)


def test_an_old_class_with_only_such_test_images_keeps_one_and_says_so(split):
    photos = shots(range(10), 6)
    old, _ = split(photos, use_features=False)
    now, _ = split(photos, old)
    assert (now.classes, now.splits.count("test"), kinds(now)["flatters_test"]) == (["a", "b"], 2, 2)
    grown, places = split(photos + shots(range(10, 13), 6), now)
    assert "flatters_test" not in kinds(grown)
    assert all(names == {"test"} for names in places.values() if "test" in names)


def test_relatives_across_declared_splits_are_brought_together_and_reported(split):
    declared = ["train"] * 4 + ["validation", "test"]
    result, places = split(shots(range(20), 6), fields=lambda label, thing, shot: {"split": declared[shot]})
    assert all(len(names) == 1 for names in places.values())
    assert Counter(result.splits) == {"train": 168, "validation": 36, "test": 36}
    assert any("same object" in f.message for f in result.findings if f.kind == "split_overruled")


def test_a_later_image_that_is_marked_train_never_follows_its_relatives_into_test(split):
    first = shots(range(20), 4)
    old, _ = split(first)
    photos = first + [photo for photo in shots(range(20), 5) if photo not in first]

    def marked(label, thing, shot):
        return {"split": "train"} if shot == 4 else {}

    now, _ = split(photos, old, fields=marked)
    assert now.splits[: len(first)] == old.splits
    assert Counter(now.splits[len(first) :]) == {"train": 28, "validation": 6, None: 6}
    assert kinds(now)["left_out_of_test"] == 6
    assert split(photos, now, fields=marked)[0].splits == now.splits


def test_different_groups_are_a_cannot_link_constraint(split):
    result, _ = split(shots(range(10), 4), fields=lambda *photo: {"group": str((*photo[:2], photo[2] // 2))})
    assert list(Counter(result.families).values()) == [2] * 40


def test_images_with_tags_have_families_too():
    photos = shots(range(20), 3)
    tags = [("a", "b")[: thing % 3] for _, thing, _ in photos]
    rows = [tagged(photo, own) for photo, own in zip(photos, tags, strict=True)]
    vectors = {each.sha256: vector(*photo) for each, photo in zip(rows, photos, strict=True)}
    edges = similarity_edges(rows, lambda hashes: np.array([vectors[h] for h in hashes]))
    assert list(Counter(run(rows, None, edges, "multi-label").families).values()) == [3] * 40


def test_a_set_that_is_not_split_is_searched_too():
    known, new = shots(range(30), 2), [("a", 0, 7), ("a", 50, 0), ("a", 50, 1), ("b", 51, 0), ("b", 52, 0)]
    vectors, classes = np.array([vector(*photo) for photo in new + known]), [p[:1] for p in new + known]
    assert has_relative(vectors[:5], vectors[5:], classes).tolist() == [True, False, False, False, False]
    groups = [None, None, None, "lot", "lot"] + [None] * len(known)
    assert families_of(vectors, classes, groups)[:7].tolist() == [0, 1, 1, 3, 3, 0, 0]


def test_a_set_too_large_to_search_whole_loses_few_relatives():
    random = np.random.default_rng(0)
    things = random.normal(size=(2500, 64)).repeat(2, axis=0)
    vectors = (things + 0.2 * random.normal(size=things.shape)).astype(np.float32)
    families = families_of(vectors, [("a",)] * len(vectors))
    whole_and_pure = (families[::2] == families[1::2]) & (np.bincount(families)[families[::2]] == 2)
    assert whole_and_pure.mean() > 0.99


@pytest.mark.parametrize("count", [1, 3, 40])
def test_features_that_never_vary_break_nothing(count):
    assert len(set(families_of(np.ones((count, 8), np.float32), [("a",)] * count))) >= min(count, 3)


@pytest.mark.parametrize(("clear", "left_out"), [(0, 0), (1, 1), (5, 10)])
def test_a_doubtful_link_costs_a_test_image_only_where_the_splits_are_seen_to_leak(clear, left_out):
    rows = [row(at, "ab"[at % 2]) for at in range(200)]
    old = run(rows)
    train, test = (
        [i.sha256 for i, s in zip(rows[::2], old.splits[::2], strict=True) if s == n]
        for n in ("train", "test")
    )
    edges = [(train[at], test[at], 0.2 if at < clear else 0.9) for at in range(10)]
    assert kinds(run(rows, old, edges))["left_out_of_test"] == left_out
