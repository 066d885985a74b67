"""A model's folder as one ONNX graph: normalisation, the network, calibration and the decision."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import cast

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from nestling.core.tasks import TaskName
from nestling.portable.nodes import Nodes, Value
from nestling.portable.tasks import DECIDE
from nestling.serving.card import Card
from nestling.serving.engines import ORIGINAL_FILE
from nestling.serving.outputs import ANOMALY_SCORE, EMBEDDING
from nestling.serving.postprocessing import BANK_FILE

INPUT = "image"
_NETWORK = "network/"
# A smaller tensor would save less than the node that widens it takes.
_LEAST_TO_HALVE = 256


def portable_graph(folder: Path) -> onnx.ModelProto:
    """From `image`, RGB bytes of shape (1, height, width, 3), to outputs named as the endpoint's keys."""
    card, network = Card.read(folder), onnx.load(folder / ORIGINAL_FILE)
    onnx.compose.add_prefix(network, _NETWORK, rename_functions=False, inplace=True)
    # A new model, since an exporter may have left paths and stack traces in the old one's fields.
    model = helper.make_model(
        helper.make_graph([], "portable", [], [], network.graph.initializer),
        producer_name="nestling",
        ir_version=max(network.ir_version, 4),
        opset_imports=network.opset_import,
        functions=network.functions,
    )
    graph, node = model.graph, Nodes(model.graph)
    graph.input.append(
        helper.make_tensor_value_info(INPUT, TensorProto.UINT8, (1, *card.preprocessing.shape, 3))
    )
    _normalise(node, card)
    graph.node.extend(network.graph.node)
    for name, (value, kind, shape) in _outputs(node, card, folder).items():
        node("Reshape", value, np.array(shape, np.int64), name=name)
        graph.output.append(helper.make_tensor_value_info(name, kind, shape))
    drop_unused(graph)
    for each in graph.node:
        each.ClearField("doc_string")
        each.ClearField("metadata_props")
    return model


def _normalise(node: Nodes, card: Card) -> None:
    """The very steps of `images.normalise`, since an int8 network magnifies any other rounding."""
    preprocessing, (height, width) = card.preprocessing, card.preprocessing.shape
    # On whole rows, so that a runtime's inner loop is longer than a pixel's three channels.
    mean, std = (np.tile(np.array(each, float), width) for each in (preprocessing.mean, preprocessing.std))
    rows = node("Reshape", node("Cast", INPUT, to=TensorProto.FLOAT), np.array([height, 3 * width], np.int64))
    rows = node("Div", node("Sub", node("Div", rows, 255.0), mean), std)
    image = node("Reshape", rows, np.array([1, height, width, 3], np.int64))
    node("Transpose", image, perm=(0, 3, 1, 2), name=_NETWORK + INPUT)


def _outputs(node: Nodes, card: Card, folder: Path) -> Mapping[str, tuple[Value, int, tuple[int, ...]]]:
    """Each output's value, type and shape, in order."""
    outputs, classes = (
        {name: _NETWORK + name for name in (*card.answers.outputs, ANOMALY_SCORE)},
        len(card.classes),
    )
    decision = DECIDE[cast(TaskName, card.task)](node, outputs, card)
    unknown = never = node("Less", decision.confidence, -1.0)
    if (threshold := card.calibration.unknown_threshold) is not None:
        distance = _nearest_distance(node, _NETWORK + EMBEDDING, np.load(folder / BANK_FILE))
        unknown = node("Greater", distance, float(threshold))
    if card.detector and card.detector.normal is None:
        unknown = node("Or", unknown, node("Greater", outputs[ANOMALY_SCORE], float(card.detector.threshold)))
    review = node("Or", decision.doubtful, unknown) if decision.doubtful else never
    return {
        "probabilities": (decision.probabilities, TensorProto.FLOAT, (1, classes)),
        "label": (decision.label, TensorProto.INT32, (1,)),
        "confidence": (decision.confidence, TensorProto.FLOAT, (1,)),
        "unknown": (unknown, TensorProto.BOOL, (1,)),
        "review": (review, TensorProto.BOOL, (1,)),
        **{name: (value, TensorProto.BOOL, (1, classes)) for name, value in decision.masks.items()},
        **{name: (value, TensorProto.FLOAT, (1,)) for name, value in decision.scores.items()},
    }


def _nearest_distance(node: Nodes, embedding: Value, bank: NDArray[np.floating]) -> Value:
    """The cosine distance from a (1, width) embedding to its nearest row of the (images, width) bank."""
    length = node("Max", node("Sqrt", node("ReduceSum", node("Mul", embedding, embedding))), 1e-12)
    # The rows stay as they are stored, so that float16 still holds them, and their lengths divide afterwards.
    lengths = np.maximum(np.linalg.norm(bank.astype(np.float32), axis=1), 1e-12)
    cosines = node("Div", node("MatMul", node("Div", embedding, length), bank.T), lengths)
    return node("Sub", 1.0, node("ReduceMax", cosines))


def drop_unused(graph: onnx.GraphProto) -> None:
    """Removes what only heatmaps and drift checks need, which a runtime would still compute."""
    needed = {end.name for end in graph.output}
    for at in reversed(range(len(graph.node))):
        if needed.isdisjoint(graph.node[at].output):
            del graph.node[at]
        else:
            needed.update(_inputs(graph.node[at]))
    for at in reversed(range(len(graph.initializer))):
        if graph.initializer[at].name not in needed:
            del graph.initializer[at]


def _inputs(node: onnx.NodeProto) -> Iterator[str]:
    """With those that its branches or its loop's body read."""
    yield from filter(None, node.input)
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _inputs(inner)


def as_float16(values: NDArray[np.generic]) -> NDArray[np.float16] | None:
    """A large float32 tensor in half the bytes, if that changes none of its values."""
    if values.dtype != np.float32 or values.size < _LEAST_TO_HALVE:
        return None
    with np.errstate(over="ignore"):
        half = values.astype(np.float16)
    return half if np.array_equal(half, values) else None


def to_onnx(model: onnx.ModelProto, metadata: Mapping[str, str]) -> bytes:
    """The file's bytes. It changes `model`: a runtime widens the float16 weights once, as it loads them."""
    for tensor in model.graph.initializer:
        if (half := as_float16(numpy_helper.to_array(tensor))) is not None:
            stored = f"{tensor.name}/float16"
            model.graph.node.insert(
                0, helper.make_node("Cast", [stored], [tensor.name], to=TensorProto.FLOAT)
            )
            tensor.CopyFrom(numpy_helper.from_array(half, stored))
    helper.set_model_props(model, dict(metadata))
    return bytes(model.SerializeToString())
