"""A Keras network as an ONNX graph that is old and plain enough for Neo."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import keras
import onnx
import tensorflow as tf
from tf2onnx.tfonnx import process_tf_graph

from nestling.serving.sessions import ort
from training.backbones.network import Tensor

OPSET = 12
IR_VERSION = 7


def to_onnx(network: keras.Model, size: int, outputs: Sequence[str]) -> onnx.ModelProto:
    """The graph from `image` (NCHW, any batch) to the network's outputs, under these names."""
    model = _trace_without_weights(network, size)
    image = next(entry for entry in model.graph.input if entry.name == "image:0")
    model.graph.ClearField("input")
    model.graph.input.append(image)
    for index, variable in enumerate(network.weights):
        model.graph.initializer.append(onnx.numpy_helper.from_array(variable.numpy(), f"weight{index}:0"))
    _name_ends(model.graph, outputs)
    return _simplify(model)


def _trace_without_weights(network: keras.Model, size: int) -> onnx.ModelProto:
    """The weights are inputs here, since tf2onnx copies every constant many times over."""

    def forward(image: Tensor, *weights: Tensor) -> Tensor:
        with keras.StatelessScope(state_mapping=zip(network.weights, weights, strict=True)):
            return network(image)

    inputs = [tf.TensorSpec((None, 3, size, size), name="image")]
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
