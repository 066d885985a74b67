"""The detector, on made-up patches: good ones lie near a few directions, and a defect along another."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

from nestling.analysis.patch_memory import conformal_threshold, fit_memory
from nestling.core.errors import InputError
from nestling.core.models.backbones import BackboneConfig
from nestling.serving.postprocessing import unit_rows
from nestling.serving.sessions import open_session
from training.export.graph import attach_detector, attach_heads, head_inputs, static_copy
from training.heads.data import FeatureSet
from training.heads.detector import descriptors, fit_detector, fit_novelty_detector
from training.heads.linear import LinearHead
from training.tasks import TASKS

PLACES, WIDTH = 16, 12
CONFIG = BackboneConfig()
# Its patches are the mean colours of cells, on two grids, as a convolutional network's are.
TWO_GRIDS = """
<ir_version: 7, opset_import: ["": 12]>
cells (float[batch, 3, 8, 16] image)
=> (float[batch, 24] embedding, float[batch, 32, 3] patches_1, float[batch, 8, 3] patches) {
    shape = Constant<value = int64[3] {0, 3, -1}>()
    fine = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(image)
    fine_flat = Reshape(fine, shape)
    patches_1 = Transpose<perm = [0, 2, 1]>(fine_flat)
    coarse = AveragePool<kernel_shape = [4, 4], strides = [4, 4]>(image)
    coarse_flat = Reshape(coarse, shape)
    patches = Transpose<perm = [0, 2, 1]>(coarse_flat)
    embedding = Flatten(coarse)
}
"""


def parts(objects, shots=1, seed=0, defective=()):
    """Of shape (images, places, width). An object's shots are next to each other, and nearly alike."""
    rng = np.random.default_rng(seed)
    patches = np.eye(WIDTH)[np.arange(PLACES) % 4] + rng.normal(0, 0.08, (objects, PLACES, WIDTH))
    patches[list(defective), 5, -1] += 2
    return patches.repeat(shots, axis=0) + rng.normal(0, 0.005, (objects * shots, PLACES, WIDTH))


def dataset(patches, shots=1):
    rows = np.arange(len(patches))
    return FeatureSet(TASKS["single-label"], 1, rows * 0, rows // shots, {}, dict(enumerate(patches)))


def flagged(detector, images):
    scores = [detector.memory.score(descriptors([image], CONFIG.shape)) for image in images]
    return np.array(scores) > detector.threshold


@pytest.mark.parametrize("shots", [1, 4])
def test_new_good_parts_are_flagged_at_about_the_rate_however_many_shots_each_has(shots):
    rates = []
    for seed in range(10):
        data = dataset(parts(60, shots, seed), shots)
        detector = fit_detector(data, data.all, CONFIG, 0.1)
        rates.append(flagged(detector, parts(100, seed=100 + seed)).mean())
    assert 0.03 < np.mean(rates) <= 0.1
    assert (detector.rate, detector.families) == (0.1, 60)
    assert flagged(detector, parts(20, seed=99, defective=range(20))).all()


def test_few_families_promise_only_what_they_can():
    data = dataset(parts(9, shots=3), shots=3)
    assert fit_detector(data, data.all, CONFIG, 0.02).rate == pytest.approx(1 / 10)
    video = dataset(parts(1, shots=20), shots=20)
    assert fit_detector(video, video.all, CONFIG, 0.02).rate == 1 / 2
    with pytest.raises(InputError, match="two or more good images"):
        fit_detector(data, data.all[:1], CONFIG, 0.02)


def test_few_families_come_nearer_to_the_rate_than_their_highest_score_would():
    rng, families, alarms = np.random.default_rng(0), np.arange(15), []
    for known, new in (np.split(rng.lognormal(0, 0.2, 215), [15]) for _ in range(300)):
        threshold, promised = conformal_threshold(known, families, known < 0, 0.02)
        assert (threshold > known.max(), promised) == (True, pytest.approx(1 / 16))
        alarms.append(np.mean(new > threshold))
    assert 0.015 < np.mean(alarms) < 0.04


def test_a_family_has_one_vote_on_the_threshold_whatever_its_size():
    scores, families = np.r_[np.zeros(100), 1:9], np.r_[np.zeros(100, int), 1:9]
    threshold, rate = conformal_threshold(scores, families, scores < 0, 0.3)
    assert (threshold, rate) == (pytest.approx(6, rel=0.01), pytest.approx(0.3))


def test_defects_filed_as_good_are_listed_and_excuse_no_others():
    data = dataset(parts(40, defective=[3, 12, 21]))
    detector = fit_detector(data, data.all, CONFIG, 0.02)
    assert sorted(detector.suspects) == [3, 12, 21]
    assert flagged(detector, parts(20, seed=1, defective=range(20))).all()
    assert detector.memory.codebooks[..., -1].max() < 0.5
    # They may be good after all, and parts like them would then be false alarms.
    assert detector.rate == pytest.approx(4 / 41)


def test_known_defects_are_scored_and_never_remembered():
    data = dataset(parts(40, defective=range(30, 40)))
    detector = fit_detector(data, data.all[:30], CONFIG, 0.05)
    assert (detector.logits(detector.scores) > 0).tolist() == [False] * 30 + [True] * 10
    assert detector.memory.codebooks[..., -1].max() < 0.5


def test_a_full_memory_keeps_a_rare_kind_of_good_patch():
    patches = parts(400)
    patches[::20, 0] += 3 * np.eye(WIDTH)[7]
    images = unit_rows(patches)
    fitted = fit_memory(images.__getitem__, np.arange(400) // 20, np.ones(400, bool), centroids=256)
    assert fitted.memory.codebooks.shape == (8, 32, WIDTH)
    assert fitted.scores[::20].max() < 2


def test_a_memory_of_every_class_keeps_a_rare_one_and_flags_a_new_one():
    data = dataset(parts(60, defective=range(6)))
    detector, new = fit_novelty_detector(data, CONFIG, 0.02), parts(5, seed=2)
    new[:, 3, -2] += 2
    assert flagged(detector, parts(20, seed=1, defective=range(20))).mean() < 0.2
    assert flagged(detector, new).all()


def test_identical_images_are_not_flagged():
    data = dataset(parts(1).repeat(10, axis=0))
    assert not flagged(fit_detector(data, data.all, CONFIG, 0.02), data.read("patches", data.all)).any()


@pytest.mark.parametrize("beside_heads", [False, True])
def test_the_graph_scores_as_the_memory_does_and_shows_where(beside_heads):
    model, config = onnx.parser.parse_model(TWO_GRIDS), BackboneConfig(size=16, rectangle=(8, 16))
    images = (np.random.default_rng(0).normal(0, 0.2, (30, 3, 8, 16)) + 1).astype(np.float32)
    images[-1, 0, 2:4, 12:14] = -1
    _, earlier, last = open_session(model.SerializeToString()).run(None, {"image": images})
    data = replace(dataset(last), earlier_patches=dict(enumerate(earlier)))
    detector = fit_detector(data, data.all[:20], config, 0.02)
    if beside_heads:
        attach_heads(model, [LinearHead("embedding", np.ones((24, 3)), np.zeros(3))])
    attach_detector(model, detector, None if beside_heads else 1)
    onnx.checker.check_model(static_copy(model), full_check=True)

    assert [end.name for end in model.graph.output][:3] == ["logits", "embedding", "anomaly_score"]
    assert head_inputs(model) == ["embedding"] * beside_heads + ["patches", "patches_1"]
    logits, scores, maps = open_session(model.SerializeToString()).run(
        ["logits", "anomaly_score", "anomaly_map"], {"image": images[20:]}
    )
    expected = [detector.memory.score(descriptors(data.levels(row), config.shape)) for row in range(20, 30)]
    assert scores[:, 0] == pytest.approx(expected, rel=0.01)
    assert np.unravel_index(maps[-1].argmax(), maps[-1].shape) == (1, 6)
    if not beside_heads:
        assert logits == pytest.approx(np.c_[detector.logits(scores), np.zeros(10)], abs=1e-3)
