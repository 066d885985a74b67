"""What a check makes of made-up embeddings and real measures."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import ImageEnhance, ImageFilter

from nestling.analysis.drift.findings import find_drift
from nestling.analysis.drift.images import MEASURES, ImageSet, measure
from tests.e2e.shapes import draw
from training.tasks.uncertainty import UNCERTAINTY

CLASSES = ["dark", "plain", "rare"]
CENTRES = np.random.default_rng(0).normal(0, 1, (4, 48))
NEW = 3


def images(counts, seed, shots=1):
    """So many objects of each class. The last class is new, and is answered as the second."""
    rng, labels = np.random.default_rng(seed), np.repeat(np.arange(len(counts)), counts)
    measures = np.exp(rng.normal(0, 0.2, (len(labels), len(MEASURES))))
    measures[labels == 0, 0] /= 2
    answers = np.eye(3, dtype=bool)[np.where(labels == NEW, 1, labels)]
    vectors = np.float32(CENTRES[labels] + rng.normal(0, 1, (len(labels), 48)))
    made = ImageSet(
        vectors, vectors[:, :0], measures, answers, np.zeros(len(labels), bool), np.arange(len(labels))
    )
    return made.subset(np.repeat(np.arange(len(labels)), shots))


REFERENCE = images([180, 180, 40], seed=100)


def findings(window, reference=REFERENCE, task="single-label"):
    return find_drift(
        window, reference, np.arange(len(reference)) % 2 == 0, CLASSES, UNCERTAINTY[task].margins
    )


def kinds(window, reference=REFERENCE):
    return [finding.kind for finding in findings(window, reference)]


def test_ordinary_traffic_is_no_alarm_even_as_many_shots_of_a_few_objects():
    windows = [images([90, 90, 20], seed) for seed in range(4)]
    windows += [images([4, 4, 1], seed, shots=25) for seed in range(4)]
    assert [kinds(window) for window in windows] == [[]] * 8


def test_a_change_that_is_certain_but_small_is_no_alarm():
    window = images([450, 450, 100], seed=1)
    assert kinds(replace(window, measures=window.measures * 1.1)) == []
    assert kinds(replace(window, measures=window.measures * [1.3, 1, 1, 1, 0.5])) == ["brightness", "size"]


@pytest.mark.parametrize(
    ("counts", "words"), [([200, 0, 0], "dark from 45% to 100%"), ([50, 50, 100], "rare")]
)
def test_more_of_a_known_class_is_neither_darker_nor_new(counts, words):
    (finding,) = findings(images(counts, seed=1))
    assert finding.kind == "class mix"
    assert words in finding.reason


@pytest.mark.parametrize("tags", [False, True])
def test_a_new_class_is_shown_though_nothing_is_marked_unknown(tags):
    window, reference = images([77, 77, 16, 30], seed=1), REFERENCE
    if tags:
        extra = (each.embeddings[:, :1] > [9, 9, 1] for each in (window, reference))
        window, reference = (
            replace(each, answers=each.answers | next(extra)) for each in (window, reference)
        )
    (finding,) = findings(window, reference, "multi-label" if tags else "single-label")
    assert (finding.kind, round(finding.size, 1)) in [("new class", 0.1), ("new class", 0.2)]
    assert min(finding.examples[:20]) >= 170
    assert "'plain'" in finding.reason


def test_another_size_hides_no_new_class():
    window = images([77, 77, 16, 30], seed=1)
    assert kinds(replace(window, measures=window.measures * [1, 1, 1, 1, 2])) == ["size", "new class"]


def test_a_change_in_every_image_is_no_new_class():
    window = images([90, 90, 20], seed=1)
    assert kinds(replace(window, embeddings=window.embeddings + np.float32(CENTRES[NEW]))) == ["images"]


def test_scattered_unknowns_and_a_camera_that_is_stuck_are_noticed():
    window = images([90, 90, 20], seed=1)
    assert kinds(replace(window, unknown=np.arange(200) % 5 == 0)) == ["unknown"]
    stuck = images([0, 1], seed=1, shots=200)
    assert kinds(replace(stuck, measures=stuck.measures * [0.05, 1, 1, 1, 1])) == ["brightness"]


def test_dimming_moves_only_the_brightness_and_blur_the_sharpness():
    def measured(image):
        return np.array(measure(np.asarray(image), image.size))

    image = draw("stripes", 0)
    dimmed = measured(ImageEnhance.Brightness(image).enhance(2 / 3)) / measured(image)
    assert dimmed == pytest.approx([2 / 3, 1, 1, 1, 1], abs=0.03)
    blurred = measured(image.filter(ImageFilter.GaussianBlur(1))) / measured(image)
    assert (blurred[0] == pytest.approx(1, abs=0.01), blurred[1] < 0.8) == (True, True)


def test_a_new_class_that_only_the_features_show_is_found():
    window, blind = images([77, 77, 16, 30], seed=1), images([77, 107, 16], seed=2)
    assert kinds(replace(window, embeddings=blind.embeddings[np.r_[:154, 184:200, 154:184]])) == []
    window = replace(
        window, embeddings=blind.embeddings[np.r_[:154, 184:200, 154:184]], features=window.embeddings
    )
    assert kinds(window, replace(REFERENCE, features=REFERENCE.embeddings)) == ["new class"]


def test_more_anomalies_are_named_as_such_and_not_as_a_familiar_class():
    def flagging(made, every):
        flagged = np.arange(len(made)) % every == 0
        return replace(made, answers=np.c_[made.answers & ~flagged[:, None], flagged])

    def found(every):
        window, reference = flagging(images([90, 90, 20], seed=1), every), flagging(REFERENCE, 49)
        margins = UNCERTAINTY["single-label"].margins
        return find_drift(window, reference, np.arange(400) % 2 == 0, [*CLASSES, "anomaly"], margins)

    (finding,) = found(every=5)
    assert (finding.kind, finding.examples) == ("anomalies", list(range(0, 200, 5)))
    assert found(every=40) == []


def with_patches(made, seed, marked=()):
    """Each object has patches of its own. The `marked` ones have one small thing in common, anywhere."""
    rng, objects = np.random.default_rng(seed), made.families.max() + 1
    patches = rng.normal(0, 1, (objects, 64, 32))
    patches[np.arange(objects), rng.integers(64, size=objects)] += rng.normal(0, 2, (objects, 32))
    for each in marked:
        patches[each, rng.choice(64, 2, replace=False)] += 2 * np.sign(CENTRES[NEW, :32])
    shots = patches[made.families] + rng.normal(0, 0.2, (len(made), 64, 32))
    features = np.float32(made.embeddings + rng.normal(0, 0.2, made.embeddings.shape))
    return replace(made, features=features, patches=np.float16(shots))


def test_a_small_new_detail_is_found_but_not_one_that_the_known_images_have_too():
    window, marked = images([90, 90, 20], seed=1), range(0, 180, 6)
    (finding,) = findings(with_patches(window, 1, marked), with_patches(REFERENCE, 2))
    assert (finding.kind, finding.size) == ("new class", pytest.approx(0.15, abs=0.03))
    assert "share a detail" in finding.reason
    assert set(finding.examples[:20]) < set(marked)
    assert kinds(with_patches(window, 1, marked), with_patches(REFERENCE, 2, range(0, 360, 6))) == []
    assert kinds(with_patches(window, 1), with_patches(REFERENCE, 2)) == []


def test_the_blemish_of_one_object_is_no_new_detail_though_its_shots_were_not_seen_to_be_related():
    window = with_patches(images([85, 85, 20], seed=1).subset(np.r_[:190, [0] * 24]), 1, marked=[0])
    found = findings(replace(window, families=np.arange(len(window))), with_patches(REFERENCE, 2))
    assert not [finding for finding in found if "detail" in finding.reason]


@pytest.mark.parametrize("task", ["single-label", "multi-label"])
def test_a_new_class_between_two_known_ones_is_found(task):
    def on_a_line(places, seed):
        made, rng = images([len(places)], seed), np.random.default_rng(seed)
        vectors = rng.normal(0, 1, (len(places), 48)) + np.outer(places, CENTRES[0] / 2)
        answers = np.eye(3, dtype=bool)[np.int_(vectors @ CENTRES[0] > 0)]
        measures, vectors = np.ones_like(made.measures), np.float32(vectors)
        return replace(made, embeddings=vectors, features=vectors, answers=answers, measures=measures)

    reference = on_a_line([-1] * 200 + [1] * 200, seed=1)
    (finding,) = findings(on_a_line([-1, 1] * 85 + [0] * 30, seed=2), reference, task)
    assert "lie between the known classes" in finding.reason
    assert np.median(finding.examples[:20]) >= 170
    assert findings(on_a_line([-1, 1] * 100, seed=2), reference, task) == []
