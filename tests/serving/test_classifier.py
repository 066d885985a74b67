import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

import nestling.serving
from nestling.serving.card import Card, ModelError
from nestling.serving.classifier import Classifier
from nestling.serving.engines import compiler_of
from nestling.serving.images import Preprocessing
from nestling.serving.inference import model_fn
from nestling.serving.postprocessing import Postprocessor
from tests.serving.models import CLASSES, GREEN, RED, SIZE, colour_graph, encoded, plain, write_compiled

LEAST_CARD = {"format": 1, "classes": CLASSES, "preprocessing": {"size": SIZE}}


def test_probabilities_are_calibrated_and_an_unfamiliar_image_is_marked(model_dir):
    answers = Classifier.load(model_dir).predict([plain(RED), plain((255, 255, 0))])
    assert answers.probabilities[0] == pytest.approx(np.exp([2, 0, 0]) / (np.exp(2) + 2))
    assert answers.unknown.tolist() == [False, True]


def test_an_answer_depends_on_neither_its_batch_nor_other_callers(model_dir):
    classifier = Classifier.load(model_dir)
    images = [plain(colour) for colour in np.random.default_rng(0).integers(0, 256, (300, 3))]
    together = classifier.predict(iter(images))
    with ThreadPoolExecutor(8) as pool:
        apart = list(pool.map(lambda image: classifier.predict([image]), images))
    assert np.array_equal(together.probabilities, np.concatenate([one.probabilities for one in apart]))
    assert np.array_equal(together.unknown, np.concatenate([one.unknown for one in apart]))
    assert classifier.predict([]).probabilities.shape == (0, 3)


def test_cached_outputs_give_the_same_answers_without_the_graph(model_dir):
    expected = Classifier.load(model_dir).predict([plain(RED), plain((255, 255, 0))])
    (model_dir / "model.onnx").unlink()
    embeddings = np.array([[1, 0, 0], [1, 1, 0]], np.float32)
    answers = Postprocessor.load(model_dir).postprocess({"logits": embeddings * 4, "embedding": embeddings})
    assert np.array_equal(answers.probabilities, expected.probabilities)
    assert np.array_equal(answers.unknown, expected.unknown)


def test_a_compiled_graph_is_preferred_and_takes_batches(model_dir):
    classifier = Classifier.load(write_compiled(model_dir, kernel=np.eye(3)[::-1]))
    assert classifier.compiler == "Test Compiler"
    assert classifier.predict([plain(RED), plain(GREEN)]).labels.tolist() == [2, 1]


def test_neos_files_are_recognised(tmp_path):
    assert compiler_of(tmp_path) is None
    for name in ("compiled.so", "compiled.params", "compiled_model.json"):
        (tmp_path / name).touch()
    assert compiler_of(tmp_path) == "SageMaker Neo"


def test_the_least_card_and_a_graph_of_only_logits_are_enough(tmp_path):
    (tmp_path / "model.json").write_text(json.dumps(LEAST_CARD))
    onnx.save(colour_graph(outputs=["logits"]), tmp_path / "model.onnx")
    classifier = Classifier.load(tmp_path)
    answers = classifier.predict([plain(GREEN)])
    assert classifier.card == Card(CLASSES, Preprocessing(SIZE))
    assert (answers.labels.tolist(), answers.unknown.tolist()) == ([1], [False])


@pytest.mark.parametrize(
    ("card", "message"),
    [
        ([], "must hold an object"),
        ({"format": 1, "classes": CLASSES}, "lacks preprocessing"),
        (LEAST_CARD | {"format": 2}, "newer nestling"),
        (LEAST_CARD | {"classes": ["a", "a"]}, "different names"),
        (LEAST_CARD | {"classes": [0, 1]}, "different names"),
        (LEAST_CARD | {"preprocessing": {"crop": 0.9}}, "size, mean and std"),
        (LEAST_CARD | {"preprocessing": {"size": "224"}}, "preprocessing.size"),
        (LEAST_CARD | {"preprocessing": {"std": [1, 0, 1]}}, "preprocessing.std"),
        (LEAST_CARD | {"calibration": None}, "calibration must be"),
        (LEAST_CARD | {"calibration": {"temperature": float("nan")}}, "calibration.temperature"),
    ],
)
def test_a_bad_card_is_refused_by_field(tmp_path, card, message):
    (tmp_path / "model.json").write_text(json.dumps(card))
    with pytest.raises(ModelError, match=message):
        Card.read(tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("model.json", None, "no model.json"),
        ("model.json", b"{", "not JSON"),
        ("model.onnx", None, "no model.onnx"),
        ("model.onnx", b"junk", "cannot be loaded"),
        ("model.onnx", colour_graph(input_name="x"), "must take image"),
        ("model.onnx", colour_graph(np.ones((3, 5))), "names 3 classes"),
        ("model.onnx", colour_graph(np.full((3, 3), np.nan)), "not finite"),
        ("model.onnx", colour_graph(outputs=["logits"]), "gives no embedding"),
        ("compiled.onnx", colour_graph(), "compiler.json"),
        ("reference.npy", None, "reference.npy"),
    ],
)
def test_a_broken_model_fails_as_it_loads(model_dir, name, content, message):
    if content is None:
        (model_dir / name).unlink()
    else:
        (model_dir / name).write_bytes(content if isinstance(content, bytes) else content.SerializeToString())
    with pytest.raises(ModelError, match=message):
        model_fn(model_dir)


def test_a_copy_beside_the_model_runs_without_nestling_or_flask(model_dir):
    shutil.copytree(Path(nestling.serving.__file__).parent, model_dir / "classify")
    for absent in ("nestling", "training", "flask", "werkzeug", "pydantic", "onnx", "scipy"):
        (model_dir / f"{absent}.py").write_text("raise ImportError")
    (model_dir / "red.png").write_bytes(encoded(plain(RED)))
    command = [sys.executable, "-m", "classify", "model.json", "red.png"]
    result = subprocess.run(command, cwd=model_dir, capture_output=True, text=True)
    assert result.stdout == "red.png\tred\t0.787\n"
    assert "model.json: not an image" in result.stderr
    assert result.returncode == 2
