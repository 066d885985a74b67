"""Edits and reads ONNX graphs: attaches heads to a backbone, fixes the batch size, and summarises."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

from nestling.serving.outputs import EMBEDDING, FEATURES, PATCHES
from training.heads.linear import LinearHead

_HEAD = "head"


def attach_heads(model: onnx.ModelProto, heads: Sequence[LinearHead]) -> None:
    """Adds `logits`, computed from the backbone's outputs alone, so that the graph can be cut at those."""
    graph, lone = model.graph, len(heads) == 1
    results = ["logits"] if lone else [f"{_HEAD}/{head.input_name}/logits" for head in heads]
    for head, result in zip(heads, results, strict=True):
        _add_head(graph, head, _HEAD if lone else f"{_HEAD}/{head.input_name}", result)
    if not lone:
        graph.node.append(helper.make_node("Sum", results, ["logits"], f"{_HEAD}/sum"))
    shape: list[str | int] = ["batch", len(heads[0].bias)]
    # First, because Neo's runtime knows outputs by position.
    graph.output.insert(0, helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, shape))
    if FEATURES not in head_inputs(model):
        _drop_output(graph, FEATURES)


def _add_head(graph: onnx.GraphProto, head: LinearHead, name: str, result: str) -> None:
    def constant(role: str, values: ArrayLike) -> str:
        graph.initializer.append(numpy_helper.from_array(np.asarray(values, np.float32), f"{name}/{role}"))
        return f"{name}/{role}"

    def node(kind: str, inputs: list[str], output: str = "", **attributes: Any) -> str:
        graph.node.append(
            helper.make_node(kind, inputs, [output or f"{name}/{kind}"], f"{name}:{kind}", **attributes)
        )
        return output or f"{name}/{kind}"

    kernel = constant("kernel", head.kernel)
    if head.input_name != PATCHES:
        node("Gemm", [head.input_name, kernel, constant("bias", head.bias)], result)
        return
    # The log of the mean of the exponentials, spelled out so that no runtime overflows on it.
    scores = node("MatMul", [PATCHES, kernel])
    peak = node("ReduceMax", [scores], axes=[1])
    mean = node("ReduceMean", [node("Exp", [node("Sub", [scores, peak])])], axes=[1])
    pooled = node("Flatten", [node("Sum", [node("Log", [mean]), peak])])
    node("Add", [node("Mul", [pooled, constant("gain", head.scale)]), constant("bias", head.bias)], result)


def _drop_output(graph: onnx.GraphProto, name: str) -> None:
    """Removes an output, with the nodes that only it needed, which a runtime would still compute."""
    outputs = [end for end in graph.output if end.name != name]
    if len(outputs) < len(graph.output):
        del graph.output[:]
        graph.output.extend(outputs)
        prune(graph)


def prune(graph: onnx.GraphProto) -> None:
    """Removes the nodes that no output needs."""
    needed = {end.name for end in graph.output}
    for index in reversed(range(len(graph.node))):
        if needed.intersection(graph.node[index].output):
            needed.update(graph.node[index].input)
        else:
            del graph.node[index]


def head_inputs(model: onnx.ModelProto) -> list[str]:
    """The backbone's outputs that an attached head reads."""
    read = {name for node in model.graph.node if node.name.startswith(_HEAD) for name in node.input}
    return [name for name in (EMBEDDING, FEATURES, PATCHES) if name in read]


def restore_features(model: onnx.ModelProto, backbone: onnx.ModelProto) -> None:
    """Gives a model back the features that were dropped as its heads were attached to this backbone."""
    made = {name for node in model.graph.node for name in node.output}
    if FEATURES not in made:
        model.graph.node.extend(node for node in backbone.graph.node if made.isdisjoint(node.output))
        model.graph.output.extend(end for end in backbone.graph.output if end.name == FEATURES)


def patch_shape(backbone: Path) -> tuple[int, int]:
    """How many patches an image has, and how many values each."""
    return _patch_shape(onnx.load(backbone))


def patch_width(model: onnx.ModelProto) -> int:
    """It is 0 if the graph gives no patches."""
    return _patch_shape(model)[1]


def _patch_shape(model: onnx.ModelProto) -> tuple[int, int]:
    shapes = (end.type.tensor_type.shape.dim for end in model.graph.output if end.name == PATCHES)
    return next(((count.dim_value, width.dim_value) for _, count, width in shapes), (0, 0))


def static_copy(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model for a batch of exactly one, as Neo needs, with `logits` as its first output."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    graph = copy.graph
    graph.output.sort(key=lambda output: output.name != "logits")
    for end in (*graph.input, *graph.output):
        dimensions = end.type.tensor_type.shape.dim
        if dimensions and (end.name in ("image", "logits", EMBEDDING) or dimensions[0].dim_param == "batch"):
            dimensions[0].dim_value = 1
    graph.ClearField("value_info")
    return copy


def summarise(path: Path) -> str:
    graph = onnx.load(path).graph
    shapes = {tensor.name: tuple(tensor.dims) for tensor in graph.initializer}
    kinds = Counter(node.op_type for node in graph.node)
    lines = [f"input   {_describe(end)}" for end in graph.input if end.name not in shapes]
    lines += [f"output  {_describe(end)}" for end in graph.output]
    lines += [
        f"{sum(map(math.prod, shapes.values())):,} parameters in {len(graph.node):,} operations: "
        + ", ".join(f"{count} {kind}" for kind, count in kinds.most_common()),
        "",
        f"{'operation':<20}{'parameters':>12}  weights",
    ]
    for node in graph.node:
        weights = [shapes[name] for name in node.input if name in shapes]
        if any(len(shape) > 1 for shape in weights):
            lines.append(
                f"{node.op_type:<20}{sum(map(math.prod, weights)):>12,}  {', '.join(map(str, weights))}"
            )
    return "\n".join(lines) + "\n"


def _describe(end: onnx.ValueInfoProto) -> str:
    sides = (str(side.dim_value or "batch") for side in end.type.tensor_type.shape.dim)
    return f"{end.name} ({', '.join(sides)})"
