"""Quantising happens before a model is judged, and compiling changes answers only for those who allow it."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

from nestling.core.settings import resolve
from nestling.serving.card import Card
from nestling.serving.classifier import Classifier
from tests.serving.models import BLUE, GREEN, RED, colour_graph, plain
from training.export.quantisation import quantise_if_alike

IMAGES = [plain(colour) for colour in (RED, GREEN, BLUE)]


def test_a_quantised_model_answers_alike_and_no_cache_may_stand_for_it(model_dir):
    replace(Card.read(model_dir), backbone_key="fp32").write(model_dir)
    assert quantise_if_alike(model_dir, IMAGES).startswith("It is quantised to int8, which left 3 of 3")
    assert b"MatMulInteger" in (model_dir / "model.onnx").read_bytes()
    classifier = Classifier.load(model_dir)
    assert (classifier.card.backbone_key, classifier.predict(IMAGES).labels.tolist()) == (None, [0, 1, 2])


def test_a_model_whose_answers_need_more_than_eight_bits_is_left_as_it_is(model_dir):
    onnx.save(colour_graph(np.array([[4, 0, 0], [0, 1, 0], [0, 4000, 4001]])), model_dir / "model.onnx")
    before = {file: file.read_bytes() for file in model_dir.iterdir()}
    assert quantise_if_alike(model_dir, [plain((0, 200, 1))] * 3).startswith("It is not quantised, as int8")
    assert {file: file.read_bytes() for file in model_dir.iterdir()} == before


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, (1, 0.001, False)),
        ({"target": "ml_m5"}, (1, 0.001, False)),
        ({"min_agreement": 0.9}, (0.9, 0.05, True)),
        ({"max_drift": 0.04}, (0.97, 0.04, True)),
        ({"min_agreement": 1, "max_probability_change": 0}, (1, 0, False)),
    ],
)
def test_compiling_may_change_answers_only_if_a_tolerance_is_set(given, expected):
    settings = resolve({"release": given})
    for release in (settings.release, resolve(settings.as_json()).release):
        assert (release.min_agreement, release.max_probability_change, release.tolerates_int8) == expected
