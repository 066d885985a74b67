"""Prepares a backbone: its weights, its ONNX graph, and a record of where they came from."""

import hashlib
import pkgutil
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import keras
import numpy as np
import onnx
import tensorflow as tf

from nestling.core.errors import NestlingError
from nestling.core.models.backbones import SIZE, WEIGHTS_FILE, Recipe, backbone_named
from nestling.serving.images import Preprocessing, normalise
from nestling.serving.sessions import open_session
from training.backbones.convert import to_onnx
from training.backbones.network import Backbone, Tensor
from training.backbones.prepared import GRAPH_FILE, RECORD_FILE, BackboneRecord, preprocessing_for
from training.backbones.weights import Weights, locate


def load_backbone(name: str, weights_file: Path, size: int) -> Backbone:
    port: Callable[[Weights, int], Backbone] = pkgutil.resolve_name(backbone_named(name).port)
    return port(Weights(name, weights_file), size)


def prepare_backbone(name: str, weights_dir: Path | None, out: Path, size: int = SIZE) -> None:
    """Fills `out`, with the weights in `weights_dir` or else those on Hugging Face."""
    preprocessing = preprocessing_for(Recipe(backbone=name, size=size))
    weights_file, origin = locate(name, weights_dir)
    network = load_backbone(name, weights_file, preprocessing.size)
    model = export_backbone(network, preprocessing)

    out.mkdir(parents=True, exist_ok=True)
    onnx.save(model, out / GRAPH_FILE)
    shutil.copyfile(weights_file, out / WEIGHTS_FILE)
    with weights_file.open("rb") as file:
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    embedding_size = model.graph.output[0].type.tensor_type.shape.dim[1].dim_value
    record = BackboneRecord(name=name, origin=origin, sha256=sha256, embedding_size=embedding_size)
    (out / RECORD_FILE).write_text(record.model_dump_json(indent=2))


class Looking(keras.Model):
    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone, self.built = backbone, True

    def call(self, image: Tensor) -> list[Tensor]:
        return list(self.backbone.look(image).values())


def export_backbone(backbone: Backbone, preprocessing: Preprocessing) -> onnx.ModelProto:
    """With every output that a recipe may read."""
    return export(Looking(backbone), preprocessing, backbone.graph_outputs)


def export(
    network: keras.Model, preprocessing: Preprocessing, outputs: Sequence[str] = ("embedding",)
) -> onnx.ModelProto:
    """The network's graph, checked, since converters can write a valid one that computes something else."""
    model = to_onnx(network, preprocessing.size, outputs)
    graph = model.SerializeToString()
    onnx.checker.check_model(graph)
    shape = (2, preprocessing.size, preprocessing.size, 3)
    images = normalise(np.random.default_rng(0).integers(0, 256, shape, np.uint8), preprocessing)
    exported = open_session(graph).run(list(outputs), {"image": images})
    for name, given, expected in zip(outputs, exported, keras.tree.flatten(network(images)), strict=True):
        gap = np.abs(given - np.asarray(expected)).max()
        # On a GPU, Keras' side is computed with TensorFloat-32's ten bits.
        tolerance = 3e-2 if tf.config.list_physical_devices("GPU") else 1e-3
        if not gap <= tolerance * np.abs(expected).max():
            raise NestlingError(
                f"The exported graph's {name} differs from Keras' by up to {gap:.3g}. Check that the weights "
                "are finite, and that tf2onnx and ONNX Runtime are supported releases."
            )
    return model
