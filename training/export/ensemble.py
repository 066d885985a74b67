"""Joins a fine-tuned network to a frozen model, in one graph that sums their logits."""

import numpy as np
import onnx
from onnx import compose, helper, numpy_helper

from nestling.serving.outputs import LOGITS
from training.export.graph import prune

_PREFIX = "network/"


def as_branch(network: onnx.ModelProto, size: int, shape: tuple[int, int]) -> onnx.ModelProto:
    """The network, which takes `size` pixels a side, for images of another height and width.

    It gives only `logits`, and every name within it has a prefix, so that another graph can take it in.
    """
    branch = compose.add_prefix(network, _PREFIX)
    graph, (given,) = branch.graph, branch.graph.input
    # ONNX's Resize has no antialiasing at this opset, so whole steps are averaged first.
    steps = [max(side // size, 1) for side in shape]
    # It rounds a scaled side down, so half a pixel keeps that from falling short.
    scales = [1, 1, *((size + 0.5) / (side // step) for side, step in zip(shape, steps, strict=True))]
    small, no_region, factors = (f"{_PREFIX}{name}" for name in ("averaged", "no_region", "factors"))
    for name, values in ((no_region, []), (factors, scales)):
        graph.initializer.append(numpy_helper.from_array(np.array(values, np.float32), name))
    if [side // step for side, step in zip(shape, steps, strict=True)] == [size, size]:
        resize = helper.make_node("Identity", [small], [given.name])
    else:
        resize = helper.make_node("Resize", [small, no_region, factors], [given.name], mode="linear")
    graph.node.insert(0, resize)
    graph.node.insert(
        0, helper.make_node("AveragePool", ["image"], [small], kernel_shape=steps, strides=steps)
    )
    graph.node.append(helper.make_node("Identity", [_PREFIX + LOGITS], [LOGITS]))
    logits = next(end for end in network.graph.output if end.name == LOGITS)
    del graph.input[:], graph.output[:], graph.value_info[:]
    graph.input.append(helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["batch", 3, *shape]))
    graph.output.append(logits)
    prune(graph)
    return branch


def add_branch(model: onnx.ModelProto, branch: onnx.ModelProto, weight: float) -> None:
    """Adds `weight` times the branch's logits to the model's. The other outputs stay as they are."""
    graph, own, factor, weighted = model.graph, "frozen/logits", f"{_PREFIX}weight", f"{_PREFIX}weighted"
    next(node for node in graph.node if LOGITS in node.output).output[0] = own
    graph.node.extend(node for node in branch.graph.node if LOGITS not in node.output)
    graph.initializer.extend(branch.graph.initializer)
    graph.initializer.append(numpy_helper.from_array(np.array(weight, np.float32), factor))
    graph.node.append(helper.make_node("Mul", [_PREFIX + LOGITS, factor], [weighted]))
    graph.node.append(helper.make_node("Add", [own, weighted], [LOGITS]))
