"""Prepares a backbone: its weights, its ONNX graph, and a record of where they came from."""

import hashlib
import shutil
from pathlib import Path

import numpy as np
import onnx

from nestling.core.errors import NestlingError
from training.backbones.convert import to_onnx
from training.backbones.dinov2 import dinov2_small
from training.backbones.network import Backbone
from training.backbones.prepared import GRAPH_FILE, RECORD_FILE, BackboneRecord
from training.backbones.resnet import resnet18, resnet50
from training.backbones.weights import WEIGHTS_FILE, Weights, locate
from training.serving.images import Preprocessing, normalise
from training.serving.sessions import open_session

_PORTS = {"dinov2-small": dinov2_small, "resnet18": resnet18, "resnet50": resnet50}


def load_backbone(name: str, weights_file: Path, size: int) -> Backbone:
    return _PORTS[name](Weights(name, weights_file), size)


def prepare_backbone(name: str, weights_dir: Path | None, out: Path) -> None:
    """Fills `out`, with the weights in `weights_dir` or else those on Hugging Face."""
    preprocessing = Preprocessing()
    weights_file, origin = locate(name, weights_dir)
    network = load_backbone(name, weights_file, preprocessing.size)
    model = to_onnx(network, preprocessing.size)

    out.mkdir(parents=True, exist_ok=True)
    onnx.save(model, out / GRAPH_FILE)
    onnx.checker.check_model(out / GRAPH_FILE)
    _check_against_keras(out / GRAPH_FILE, network, preprocessing)
    shutil.copyfile(weights_file, out / WEIGHTS_FILE)
    with weights_file.open("rb") as file:
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    embedding_size = model.graph.output[0].type.tensor_type.shape.dim[1].dim_value
    record = BackboneRecord(name=name, origin=origin, sha256=sha256, embedding_size=embedding_size)
    (out / RECORD_FILE).write_text(record.model_dump_json(indent=2))


def _check_against_keras(graph: Path, network: Backbone, preprocessing: Preprocessing) -> None:
    """Converters can write a valid graph that computes something else."""
    shape = (2, preprocessing.size, preprocessing.size, 3)
    images = normalise(np.random.default_rng(0).integers(0, 256, shape, np.uint8), preprocessing)
    expected = np.asarray(network(images))
    (exported,) = open_session(graph).run(None, {"image": images})
    gap = np.abs(exported - expected).max()
    if not gap <= 1e-3 * np.abs(expected).max():
        raise NestlingError(
            f"The exported backbone's embeddings differ from Keras' by up to {gap:.3g}. "
            "Check that the weights are finite, and that tf2onnx and ONNX Runtime are supported releases."
        )
