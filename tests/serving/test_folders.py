"""A folder of photos keeps every core busy."""

import json
import threading

import pytest

import nestling
from nestling.serving import classifier, command, engines
from tests.serving.models import BLUE, CLASSES, GREEN, RED, encoded, plain

CORES = 3


@pytest.fixture
def photos(tmp_path, monkeypatch):
    """No image is answered until each core has one."""
    together, run = threading.Barrier(CORES, timeout=60), engines.OnnxEngine.run
    monkeypatch.setattr(engines.OnnxEngine, "run", lambda *given: (together.wait(), run(*given))[1])
    for module in (classifier, command, "nestling.client.model"):
        monkeypatch.setattr(f"{getattr(module, '__name__', module)}.cores", lambda: CORES)
    (folder := tmp_path / "photos").mkdir()
    for number, colour in enumerate([RED, GREEN, BLUE] * 10):
        (folder / f"{number:02}.png").write_bytes(encoded(plain(colour)))
    (folder / "04-broken.png").write_bytes(b"no image")
    return folder


def test_an_exports_script_answers_in_order(model_dir, photos, capsys):
    assert command.main(["--model", str(model_dir), "--json", str(photos)]) == 2
    printed, warned = capsys.readouterr()
    assert [json.loads(line)["label"] for line in printed.splitlines()] == CLASSES * 10
    assert "04-broken.png" in warned


def test_a_loaded_model_answers_in_order(model_dir, photos):
    assert [each.label for each in nestling.load(model_dir).predict(photos)] == CLASSES * 10
