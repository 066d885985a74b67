"""A backbone is one port and one row of the table, and training uses whatever outputs the row declares."""

import json
from dataclasses import replace

import onnx
import pytest

from nestling.core.errors import NestlingError
from nestling.core.models.backbones import BACKBONES
from nestling.serving.classifier import Classifier
from tests.train_job.tiny import TINY, TinyJob
from training.backbones.export import load_backbone


def test_a_backbone_with_only_an_embedding_gets_the_heads_on_that_and_no_heatmaps(
    channels, tmp_path, monkeypatch
):
    graph = onnx.load(channels / "backbone/backbone.onnx").graph
    assert [output.name for output in graph.output] == ["embedding"]
    job = TinyJob(channels, tmp_path, mode="head").run(monkeypatch)
    tried = json.loads((job.output / "recipe.json").read_bytes())["tried"]
    assert [each["heads"] for each in tried] == [["probe"], ["means"]]
    assert Classifier.load(job.model).heatmaps is None


def test_a_row_that_declares_more_than_its_port_gives_is_refused(channels, monkeypatch):
    monkeypatch.setitem(BACKBONES, "tiny", replace(TINY, outputs=("embedding", "patches")))
    with pytest.raises(NestlingError, match="gives no patches"):
        load_backbone("tiny", channels / "backbone/model.safetensors", 224)
