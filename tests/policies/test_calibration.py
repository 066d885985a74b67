"""Probabilities mean what they say at the dataset's class shares, and the labels are as they were."""

import json

import numpy as np
import pytest
from scipy.special import softmax

from benchmarks.calibration import calibration_error
from nestling.core.tasks.task import TASKS as CORE_TASKS
from nestling.serving.card import Card, ModelError
from nestling.serving.images import Preprocessing
from nestling.serving.postprocessing import Postprocessor
from training.export.artifact import calibrate
from training.export.held_out import HeldOutAnswers
from training.heads.data import FeatureSet
from training.tasks import TASKS

CLASSES = ["good", "defect"]


def made_up(count, share, seed):
    """Labels, and the logits of a model that takes both classes to be equally common."""
    chance = np.random.default_rng(seed)
    labels = (chance.random(count) < share).astype(np.int64)
    return labels, (1.5 * (1.5 * np.eye(2)[labels] + chance.normal(size=(count, 2)))).astype(np.float32)


def calibrated(folder, labels, logits, unconfirmed=()):
    rows = np.arange(len(labels))
    data = FeatureSet(TASKS["single-label"], 2, labels, rows, {}, {}, unconfirmed)
    calibrate(folder, data, CLASSES, rows, logits, preprocessing=Preprocessing())
    return lambda logits: Postprocessor.load(folder).postprocess({"logits": logits})


@pytest.mark.parametrize("share", [0.05, 0.1])
@pytest.mark.parametrize("weighted", [True, False])
def test_a_rare_class_gets_its_real_probability_and_is_found_as_often(tmp_path, share, weighted):
    shift = np.float32(0 if weighted else np.log([1 - share, share]))
    (labels, logits), (truth, fresh) = made_up(2000, share, 0), made_up(100_000, share, 1)
    answers = calibrated(tmp_path, labels, logits + shift)(fresh + shift)
    assert np.array_equal(answers.labels, (fresh + shift).argmax(axis=1))
    assert calibration_error(answers.confidences, answers.labels == truth) < 0.02
    sure = answers.probabilities[:, 1] > 0.8
    assert truth[sure].mean() == pytest.approx(answers.probabilities[sure, 1].mean(), abs=0.07)


def test_a_models_own_labels_take_no_part_in_calibration_or_in_a_promise(tmp_path):
    truth, fresh = made_up(20_000, 0.5, 99)

    def error(seed, unconfirmed):
        labels, logits = made_up(1000, 0.5, seed)
        labels[60:] = logits[60:].argmax(axis=1)
        answers = calibrated(tmp_path, labels, logits, unconfirmed)(fresh)
        return calibration_error(answers.confidences, answers.labels == truth)

    assert error(0, ()) > 0.08
    # Sixty labels leave much to chance, so it is the mean of ten datasets.
    assert np.mean([error(seed, range(60, 1000)) for seed in range(10)]) < 0.05
    assert HeldOutAnswers.read(tmp_path).rows.tolist() == list(range(60))


@pytest.mark.parametrize("confirmed_class", [0, None])
def test_a_class_with_no_confirmed_label_keeps_its_share_of_the_dataset(tmp_path, confirmed_class):
    labels, logits = made_up(1000, 0.1, 0)
    answer = calibrated(tmp_path, labels, logits, np.flatnonzero(labels != confirmed_class).tolist())
    assert answer(np.zeros((1, 2), np.float32)).probabilities[0, 1] == pytest.approx(labels.mean(), abs=0.001)


def test_a_card_of_format_2_reports_plain_probabilities_and_decides_on_corrected_ones(tmp_path):
    policy = {"costs": {"*": {"*": 1}}, "power": 1, "offsets": [0, -3], "min_precision": 0, "sure": []}
    card = {"format": 2, "classes": CLASSES, "preprocessing": {}, "policy": policy}
    (tmp_path / "model.json").write_text(json.dumps(card))
    logits = np.float32([[0, 2], [0, 4]])
    answers = Postprocessor.load(tmp_path).postprocess({"logits": logits})
    assert answers.labels.tolist() == [0, 1]
    assert answers.probabilities == pytest.approx(softmax(logits, axis=1))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"format": 1}, "3 with a prior_correction"),
        ({"classes": ["a", "b", "c"]}, "a bias for each class"),
        ({"calibration": {"prior_correction": {"bias": [0, 0]}}}, "inverse_temperature"),
    ],
)
def test_a_correction_that_does_not_fit_its_card_is_refused(tmp_path, change, reason):
    calibrated(tmp_path, *made_up(100, 0.2, 0))
    path = tmp_path / "model.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | change))
    with pytest.raises(ModelError, match=reason):
        Card.read(tmp_path)


@pytest.mark.parametrize(("defect", "wrong"), [(0.06, False), (0.04, True), (0.9, True)])
def test_a_releases_check_allows_a_close_call_on_a_rare_class(defect, wrong):
    prediction = {"label": "defect", "probabilities": {"good": 1 - defect, "defect": defect}}
    mistake = CORE_TASKS["single-label"].mistake({"good": 0.96, "defect": 0.04}, ["good"], prediction)
    assert bool(mistake) == wrong
