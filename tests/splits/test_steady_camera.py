"""Likeness never overrules groups or labels, never costs a class, and owns up to a test that leaks."""

import hashlib
from collections import Counter
from functools import cache

import numpy as np
import pytest
from PIL import Image, ImageDraw
from scipy import ndimage

from nestling.analysis.splits.constraints import HashedExample, similarity_edges
from nestling.analysis.splits.duplicates import SIZE, copies, fingerprint, near_duplicates
from nestling.core.dataset.examples import Example
from tests.splits.made_up import edited, row, run
from tests.splits.test_families import normal, vector

TEXTURE = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(224, 224)), 2)
SCENE = 60 * TEXTURE + np.linspace(30, 220, 224)


def shot(label, number):
    """The one scene, shifted by up to a quarter of a pixel, with sensor noise and any defect."""
    chance = np.random.default_rng([len(label), number])
    pixels = ndimage.shift(SCENE, chance.uniform(-0.25, 0.25, 2), order=1, mode="nearest")
    image = Image.fromarray((pixels + chance.normal(0, 2, SCENE.shape)).clip(0, 255).astype(np.uint8))
    x, y = chance.integers(20, 170, 2).tolist()
    if label == "spot":
        ImageDraw.Draw(image).ellipse((x, y, x + 14, y + 14), fill=20)
    if label == "scratch":
        ImageDraw.Draw(image).line((x, y, x + 40, y + 15), fill=230)
    return image.convert("RGB")


@cache
def parts(start=0):
    rows = []
    for label, count in (("ok", 80), ("spot", 20), ("scratch", 20)):
        for number in range(start, start + count):
            name = f"{label}-{number}"
            sha256 = hashlib.sha256(name.encode()).hexdigest()
            rows.append(HashedExample(Example(name, label, 1), sha256, fingerprint(shot(label, number))))
    return rows


def leaking(rows, result):
    return [rows[each.row].example.label for each in result.findings if each.kind == "flatters_test"]


def test_a_steady_camera_keeps_every_class_and_its_test_is_known_to_leak():
    first = run(parts())
    assert first.classes == ["ok", "scratch", "spot"]
    assert Counter(first.splits[:80]) == {"train": 56, "validation": 12, "test": 12}
    assert "ok" in leaking(parts(), first)
    again = run(parts(), first)
    assert (again.splits, leaking(parts(), again)) == (first.splits, leaking(parts(), first))
    assert None not in run(parts(100), first).splits[:80]


def test_declared_groups_overrule_likeness():
    rows = [edited(each, group=each.example.uri) for each in parts()]
    result = run(rows)
    assert Counter(result.splits) == {"train": 84, "validation": 18, "test": 18}
    assert (result.findings, len(set(result.families))) == ([], 120)


def test_a_burst_in_a_class_of_many_objects_still_stays_together():
    rows = [row(at, "ab"[at % 2]) for at in range(40)] + [row(f"b{at}", "a", picture="p") for at in range(30)]
    result = run(rows)
    assert (len(set(result.splits[40:])), leaking(rows, result)) == (1, [])


def test_a_defect_on_a_test_images_part_is_trained_on_as_asked():
    known = [row(at, "ab"[at % 2]) for at in range(40)]
    first = run(known)
    tested = first.splits.index("test")
    defects = [row(f"spot{at}", "spot", picture=at, split="train") for at in (tested, 101, 102)]
    defects += [row(f"other{at}", "spot", split=split) for at, split in enumerate(("validation", "test"))]
    result = run(known + defects, first, [(known[tested].sha256, defects[0].sha256, 0.01)])
    assert result.splits == [*first.splits, "train", "train", "train", "validation", "test"]


@pytest.mark.parametrize("videos", [1, 12])
def test_one_video_for_each_class_is_known_to_leak_in_every_run(videos):
    rows, vectors = [], {}
    for label in "ab":
        for video in range(videos):
            frame = vector(label, video, 0)
            for number in range(96 // videos):
                rows.append(row((label, video, number), label))
                vectors[rows[-1].sha256] = frame = frame + 0.1 * normal(label, video, number)
    edges = similarity_edges(rows, lambda hashes: np.array([vectors[each] for each in hashes]))
    first = run(rows, None, edges)
    assert (
        leaking(rows, first) == leaking(rows, run(rows, first, edges)) == (["a", "b"] if videos == 1 else [])
    )


def test_a_spot_on_a_known_image_makes_a_near_duplicate_but_no_copy():
    known = shot("ok", 0)
    ImageDraw.Draw(marked := known.copy()).ellipse((90, 60, 104, 74), fill=(20, 20, 20))
    prints = b"".join(map(fingerprint, (known, known.resize((150, 150)), marked)))
    table = np.frombuffer(prints, np.uint8).reshape(-1, SIZE)
    assert near_duplicates(table).tolist() == [[0, 1], [0, 2], [1, 2]]
    assert copies(table).tolist() == [[0, 1]]
