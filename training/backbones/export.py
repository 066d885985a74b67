"""Prepares a backbone, and exports a Keras network as an ONNX graph that is old and plain enough for Neo."""

import hashlib
import pkgutil
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np
import onnx
import tensorflow as tf
from tf2onnx.tfonnx import process_tf_graph

from nestling.core.errors import NestlingError
from nestling.core.models.backbones import SIZE, WEIGHTS_FILE, BackboneConfig, Size, backbone_named
from nestling.serving.images import Preprocessing, normalise
from nestling.serving.sessions import open_session, ort
from training.backbones.network import Backbone, Tensor
from training.backbones.prepared import GRAPH_FILE, RECORD_FILE, BackboneRecord, preprocessing_for
from training.backbones.weights import Weights, locate
from training.export.graph import prune

OPSET = 12
IR_VERSION = 7


def to_onnx(network: keras.Model, shape: tuple[int, int], outputs: Sequence[str]) -> onnx.ModelProto:
    """The graph from `image` (NCHW, any batch) to the network's outputs, under these names."""
    model = _trace_without_weights(network, shape)
    image = next(entry for entry in model.graph.input if entry.name == "image:0")
    model.graph.ClearField("input")
    model.graph.input.append(image)
    for index, variable in enumerate(network.weights):
        model.graph.initializer.append(onnx.numpy_helper.from_array(variable.numpy(), f"weight{index}:0"))
    _name_ends(model.graph, outputs)
    model = _simplify(model)
    _fuse(model.graph)
    return model


def _trace_without_weights(network: keras.Model, shape: tuple[int, int]) -> onnx.ModelProto:
    """The weights are inputs here, since tf2onnx copies every constant many times over."""

    def forward(image: Tensor, *weights: Tensor) -> Tensor:
        with keras.StatelessScope(state_mapping=zip(network.weights, weights, strict=True)):
            return network(image)

    inputs = [tf.TensorSpec((None, 3, *shape), name="image")]
    inputs += [tf.TensorSpec(weight.shape, name=f"weight{n}") for n, weight in enumerate(network.weights)]
    traced = tf.function(forward, autograph=False).get_concrete_function(*inputs)
    graph = process_tf_graph(
        traced.graph,
        opset=OPSET,
        input_names=[tensor.name for tensor in traced.inputs],
        output_names=[tensor.name for tensor in traced.outputs],
    )
    model: onnx.ModelProto = graph.make_model("nestling backbone")
    return model


def _name_ends(graph: onnx.GraphProto, outputs: Sequence[str]) -> None:
    ends = (graph.input[0], *graph.output)
    names = {end.name: name for end, name in zip(ends, ("image", *outputs), strict=True)}
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
    for end in ends:
        end.name = names[end.name]
        end.type.tensor_type.shape.dim[0].dim_param = "batch"


def _simplify(model: onnx.ModelProto) -> onnx.ModelProto:
    """Folds constants and cancels transposes. ONNX Runtime's basic level keeps to standard operators."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.log_severity_level = 3
    options.add_session_config_entry("session.disable_prepacking", "1")
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder, "simple.onnx"))
        ort.InferenceSession(
            model.SerializeToString(),
            options,
            providers=["CPUExecutionProvider"],
            disabled_optimizers=["MatMulAddFusion"],  # Quantisers look for MatMul, not Gemm.
        )
        simple = onnx.load(options.optimized_model_filepath)
    simple.ir_version = IR_VERSION
    simple.ClearField("opset_import")
    simple.opset_import.append(onnx.helper.make_opsetid("", OPSET))
    simple.graph.ClearField("value_info")
    return simple


def _fuse(graph: onnx.GraphProto) -> None:
    """Writes the hard sigmoid and global pooling as ONNX's own operators, which runtimes have kernels for."""
    numbers = {t.name: onnx.numpy_helper.to_array(t).item() for t in graph.initializer if not t.dims}
    makers = {node.output[0]: node for node in graph.node}

    def operand(name: str, kind: str, *constants: float) -> str:
        """What `name` is computed from, if by that operator with those constants."""
        node = makers.get(name)
        if not node or node.op_type != kind:
            return ""
        given = [numbers.get(each) for each in node.input[1:]]
        return node.input[0] if given == np.array(constants, np.float32).tolist() else ""

    for node in graph.node:
        attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        if source := operand(operand(operand(node.output[0], "Mul", 1 / 6), "Clip", 0, 6), "Add", 3):
            node.CopyFrom(onnx.helper.make_node("HardSigmoid", [source], node.output, alpha=1 / 6, beta=0.5))
        elif node.op_type == "ReduceMean" and attributes == {"axes": [2, 3], "keepdims": 1}:
            node.CopyFrom(onnx.helper.make_node("GlobalAveragePool", node.input, node.output))
    prune(graph)


def load_backbone(name: str, weights_file: Path, size: Size) -> Backbone:
    spec = backbone_named(name)
    backbone: Backbone = pkgutil.resolve_name(spec.port)(Weights(name, weights_file), size)
    if missing := sorted(set(spec.outputs) - set(backbone.gives)):
        raise NestlingError(
            f"{spec.port} has no taps, so it gives no {missing[0]}. Change its row's outputs."
        )
    backbone.gives = spec.outputs
    return backbone


def prepare_backbone(name: str, weights_dir: Path | None, out: Path, size: Size = SIZE) -> None:
    """Fills `out`, with the weights in `weights_dir` or else those on Hugging Face."""
    preprocessing = preprocessing_for(BackboneConfig.of(name, size))
    weights_file, origin = locate(name, weights_dir)
    network = load_backbone(name, weights_file, size)
    model = export_backbone(network, preprocessing)

    out.mkdir(parents=True, exist_ok=True)
    onnx.save(model, out / GRAPH_FILE)
    shutil.copyfile(weights_file, out / WEIGHTS_FILE)
    with weights_file.open("rb") as file:
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    embedding_size = model.graph.output[0].type.tensor_type.shape.dim[1].dim_value
    record = BackboneRecord(name=name, origin=origin, sha256=sha256, embedding_size=embedding_size)
    (out / RECORD_FILE).write_text(record.model_dump_json(indent=2))


class FeatureExtractor(keras.Model):
    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone, self.built = backbone, True

    def call(self, image: Tensor) -> list[Tensor]:
        outputs = self.backbone.forward_features(image)
        return [outputs[name] for name in self.backbone.graph_outputs]


def export_backbone(backbone: Backbone, preprocessing: Preprocessing) -> onnx.ModelProto:
    """The graph with every output that the backbone gives."""
    return export(FeatureExtractor(backbone), preprocessing, backbone.graph_outputs)


def export(
    network: keras.Model, preprocessing: Preprocessing, outputs: Sequence[str] = ("embedding",)
) -> onnx.ModelProto:
    """The network's graph, checked, since converters can write a valid one that computes something else."""
    model = to_onnx(network, preprocessing.shape, outputs)
    graph = model.SerializeToString()
    onnx.checker.check_model(graph)
    shape = (2, *preprocessing.shape, 3)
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
