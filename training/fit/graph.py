"""Edits to ONNX graphs. Nothing here needs TensorFlow."""

import onnx
from onnx import helper, numpy_helper

from training.serving.images import Floats


def graft(model: onnx.ModelProto, kernel: Floats, bias: Floats) -> None:
    """Adds `logits` to a backbone, computed from `embedding` alone, so that the graph can be cut there."""
    graph = model.graph
    graph.initializer.append(numpy_helper.from_array(kernel, "head/kernel"))
    graph.initializer.append(numpy_helper.from_array(bias, "head/bias"))
    graph.node.append(helper.make_node("Gemm", ["embedding", "head/kernel", "head/bias"], ["logits"], "head"))
    # First, because Neo's runtime knows outputs by position.
    graph.output.insert(
        0, helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, ["batch", len(bias)])
    )


def static_copy(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model for a batch of exactly one, as Neo needs, with `logits` as its first output."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    graph = copy.graph
    graph.output.sort(key=lambda output: output.name != "logits")
    for end in (*graph.input, *graph.output):
        dimensions = end.type.tensor_type.shape.dim
        if end.name in ("image", "logits", "embedding") and dimensions:
            dimensions[0].dim_value = 1
    graph.ClearField("value_info")
    return copy
