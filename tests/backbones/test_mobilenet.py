"""The port against timm 1.0.32 on PyTorch 2.14, with random weights that both can make."""

import numpy as np
import onnx
import pytest

from nestling.core.models.backbones import STUDENT, BackboneConfig
from tests.backbones.test_backbones import TILES
from tests.backbones.weights import write_random_mobilenet
from training.backbones.export import prepare_backbone
from training.backbones.prepared import Embedder

# The norm and largest values of the mean of `forward_features`, with `random_tensor` in the state_dict.
NORM, LARGEST = 489.382, {741: 66.9987, 316: 66.8306, 855: 64.7885, 409: 62.7477, 481: 56.617}


def test_the_port_computes_what_timm_does_with_fused_activations(tmp_path):
    prepare_backbone(STUDENT, write_random_mobilenet(tmp_path).parent, tmp_path / "out")
    embedding = Embedder(tmp_path / "out", BackboneConfig(backbone=STUDENT)).embed(TILES)
    assert np.linalg.norm(embedding) == pytest.approx(NORM, rel=1e-4)
    assert embedding[list(LARGEST)] == pytest.approx(list(LARGEST.values()), rel=1e-4)
    kinds = {node.op_type for node in onnx.load(tmp_path / "out/backbone.onnx").graph.node}
    assert {"HardSigmoid", "GlobalAveragePool"} <= kinds
    assert "Clip" not in kinds
