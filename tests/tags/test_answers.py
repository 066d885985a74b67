"""A multi-label model in serving. Its tags are the channels that are lit."""

import csv
import io
import json
from dataclasses import replace

import numpy as np
import pytest

from nestling.core.tasks.task import TASKS
from nestling.serving.calibration import Calibration
from nestling.serving.card import Card, ModelError
from nestling.serving.classifier import Classifier
from nestling.serving.command import main
from nestling.serving.inference import model_fn, transform_fn
from nestling.serving.verify import RecordedImage, compare
from tests.serving.models import CLASSES, encoded, plain, write_model

RED, GREEN, BLUE = CLASSES
# A dark channel has a probability of 0.5, one at 200 of 0.83, and a full one of 0.88.
IMAGES = [plain((200, 255, 0)), plain((0, 0, 0)), plain((0, 0, 200)), plain((0, 0, 255))]
TAGS = [[GREEN, RED], [], [], [BLUE]]


def write_tagger(folder, thresholds=(0.6, 0.6, 0.85)):
    card = Card.read(write_model(folder))
    replace(card, task="multi-label", calibration=Calibration(2.0, None, thresholds)).write(folder)
    return folder


@pytest.fixture
def tagger(tmp_path):
    return write_tagger(tmp_path / "model")


def ask(folder, accept):
    body = io.BytesIO()
    np.save(body, np.stack(IMAGES))
    return transform_fn(model_fn(folder), body.getvalue(), "application/x-npy", accept).get_data()


def test_an_answer_has_the_tags_that_reach_their_own_thresholds_the_likeliest_first(tagger):
    predictions = json.loads(ask(tagger, "application/json"))["predictions"]
    assert [prediction["labels"] for prediction in predictions] == TAGS
    assert predictions[0]["probabilities"] == pytest.approx({RED: 0.8276, GREEN: 0.8808, BLUE: 0.5}, abs=1e-4)
    assert (predictions[2]["label"], predictions[2]["confidence"]) == (BLUE, pytest.approx(0.8276, abs=1e-4))


def test_every_format_gives_the_same_tags_beside_every_probability(tagger):
    rows = list(csv.reader(io.StringIO(ask(tagger, "text/csv").decode())))
    records = np.load(io.BytesIO(ask(tagger, "application/x-npy")), allow_pickle=False)
    assert [json.loads(row[-1]) for row in rows] == TAGS
    assert records["labels"].tolist() == [[name in tags for name in CLASSES] for tags in TAGS]
    assert np.array([row[4:-1] for row in rows], float) == pytest.approx(records["probabilities"], abs=1e-6)


def test_the_exported_script_prints_each_tag(tagger, tmp_path, capsys):
    paths = [tmp_path / "two.png", tmp_path / "none.png"]
    for path, image in zip(paths, IMAGES, strict=False):
        path.write_bytes(encoded(image))
    assert main([*map(str, paths), "--model", str(tagger)]) == 0
    assert capsys.readouterr().out == f"{paths[0]}\t{GREEN}\t0.881\t{RED}\t0.828\n{paths[1]}\n"


def test_a_single_label_model_says_nothing_of_tags(tmp_path):
    folder = write_model(tmp_path / "single")
    card = json.loads((folder / "model.json").read_bytes())
    assert "task" not in card
    assert list(card["calibration"]) == ["temperature", "unknown_threshold"]
    assert "labels" not in json.loads(ask(folder, "application/json"))["predictions"][0]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"task": "tags"}, "task must be single-label or anomaly or multi-label"),
        ({"task": "single-label"}, "thresholds needs the task multi-label"),
        ({"calibration": {"thresholds": [0.5]}}, "a number for each class"),
        ({"calibration": {"thresholds": [0.5, 0.5, 2]}}, "above 0 and at most 1"),
    ],
)
def test_a_card_whose_thresholds_do_not_fit_is_refused(tagger, change, reason):
    path = tagger / "model.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | change))
    with pytest.raises(ModelError, match=reason):
        Card.read(tagger)


def test_verify_sees_a_lost_tag_that_is_not_the_likeliest(tagger):
    rows = Classifier.load(tagger).predict(IMAGES).probabilities.tolist()
    known = [
        RecordedImage(encoded(i), dict(zip(CLASSES, row, strict=True)))
        for i, row in zip(IMAGES, rows, strict=True)
    ]
    assert compare(tagger, known) == pytest.approx((1, 0), abs=1e-6)
    known[0] = known[0]._replace(data=encoded(plain((0, 255, 0))))
    assert compare(tagger, known) == pytest.approx((2 * 2 / (2 + 3), 0.3276 / 4), abs=1e-4)


@pytest.mark.parametrize(
    ("prediction", "wrong"),
    [
        ({"labels": ["sea", "sun"], "probabilities": {"sea": 0.9, "sun": 0.55}}, False),
        ({"labels": ["sea"], "probabilities": {"sea": 0.9, "sun": 0.45}}, False),
        ({"labels": ["sea"], "probabilities": {"sea": 0.9, "sun": 0.1}}, True),
        ({"labels": ["sea", "sun"], "probabilities": {"sea": 0.9, "sun": 0.55, "sky": 0}}, True),
        ({"label": "sea", "probabilities": {"sea": 0.9, "sun": 0.55}}, True),
    ],
)
def test_a_releases_check_allows_only_close_calls(prediction, wrong):
    mistake = TASKS["multi-label"].mistake({"sea": 0.9, "sun": 0.55}, ["sea", "sun"], prediction)
    assert bool(mistake) == wrong
