"""Edits and reads ONNX graphs: attaches heads and detectors, fixes the batch size, and summarises."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

from nestling.analysis.patch_memory import top_patches
from nestling.serving.engines import USUAL_OUTPUTS
from nestling.serving.heatmaps import patch_grid
from nestling.serving.outputs import ANOMALY_MAP, ANOMALY_SCORE, EMBEDDING, FEATURES, LOGITS, PATCHES
from training.data.patches import PatchLayout
from training.heads.detector import Detector, upsampling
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
    graph.output.append(_output(LOGITS, len(heads[0].bias)))
    _order_outputs(graph)
    if FEATURES not in head_inputs(model):
        _drop_output(graph, FEATURES)


class _Builder:
    """Appends constants and nodes to a graph, under one name."""

    def __init__(self, graph: onnx.GraphProto, name: str) -> None:
        self._graph, self._name, self._uses = graph, name, Counter[str]()

    def constant(self, role: str, values: ArrayLike, dtype: type[np.generic] = np.float32) -> str:
        name = f"{self._name}/{self._unique(role)}"
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def node(self, kind: str, inputs: list[str], output: str = "", **attributes: Any) -> str:
        """Returns the name of its first output."""
        own = self._unique(kind)
        outputs = [output or f"{self._name}/{own}"] + [f"{self._name}/{own}/indices"] * (kind == "TopK")
        self._graph.node.append(helper.make_node(kind, inputs, outputs, f"{self._name}:{own}", **attributes))
        return outputs[0]

    def _unique(self, word: str) -> str:
        self._uses[word] += 1
        return word if self._uses[word] == 1 else f"{word}{self._uses[word]}"


def _add_head(graph: onnx.GraphProto, head: LinearHead, name: str, result: str) -> None:
    builder = _Builder(graph, name)
    constant, node = builder.constant, builder.node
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


def attach_detector(model: onnx.ModelProto, detector: Detector, normal_column: int | None = None) -> None:
    """Adds `anomaly_score` and `anomaly_map`, as `PatchMemory` computes them from the backbone's patches.

    A detector with no heads is given `normal_column`, 0 or 1, and then makes the two `logits` too.
    """
    graph, memory, builder = model.graph, detector.memory, _Builder(model.graph, f"{_HEAD}/detector")
    constant, node = builder.constant, builder.node

    def integers(*values: int) -> str:
        return constant("integers", values, np.int64)

    def mean_of_greatest(values: str, count: int, axis: int, keepdims: int) -> str:
        return node("ReduceMean", [node("TopK", [values, integers(count)])], axes=[axis], keepdims=keepdims)

    height, width = (side.dim_value for side in graph.input[0].type.tensor_type.shape.dim[2:])
    shapes = list(PatchLayout.of(model, for_detector=True).shapes.items())[: detector.blocks]
    places, levels = max(count for _, (count, _) in shapes), []
    for name, (count, _) in shapes:
        length = node("Sqrt", [node("ReduceSum", [node("Mul", [name, name])], axes=[2])])
        level = node("Div", [name, node("Add", [length, constant("epsilon", 1e-12)])])
        if count < places:
            level = node("Gather", [level, integers(*upsampling(count, places, (height, width)))], axis=1)
        levels.append(level)
    folds, centroids, _ = memory.codebooks.shape
    kernel = constant("memory", memory.codebooks.reshape(folds * centroids, -1).T / math.sqrt(len(levels)))
    cosines = node("MatMul", [node("Concat", levels, axis=2), kernel])
    by_fold = node("Reshape", [cosines, integers(-1, places, folds, centroids)])
    nearest = mean_of_greatest(node("ReduceMax", [by_fold], axes=[3], keepdims=0), memory.votes, 2, 0)
    distances = node("Div", [node("Sub", [constant("one", 1), nearest]), constant("typical", memory.typical)])
    grid = patch_grid(places, (height, width))
    node("Reshape", [distances, integers(-1, *grid)], ANOMALY_MAP)
    node("Identity", [mean_of_greatest(distances, top_patches(places), 1, 1)], ANOMALY_SCORE)
    graph.output.extend([_output(ANOMALY_SCORE, 1), _output(ANOMALY_MAP, *grid)])
    if normal_column is not None:
        gains = detector.gain * (np.arange(2) != normal_column)
        weights = [constant("gain", gains[None]), constant("bias", -gains * detector.threshold)]
        node("Gemm", [ANOMALY_SCORE, *weights], LOGITS)
        graph.output.append(_output(LOGITS, 2))
        _drop_output(graph, FEATURES)
    _order_outputs(graph)


def _output(name: str, *sides: int) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", *sides])


def _order_outputs(graph: onnx.GraphProto) -> None:
    """Neo's runtime knows outputs by position."""
    graph.output.sort(key=lambda end: (*USUAL_OUTPUTS, end.name).index(end.name))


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
    """The backbone's outputs that an attached head or detector reads."""
    read = {name for node in model.graph.node if node.name.startswith(_HEAD) for name in node.input}
    patches = PatchLayout.of(model, for_detector=True).shapes
    return [name for name in (EMBEDDING, FEATURES, *patches) if name in read]


def restore_features(model: onnx.ModelProto, backbone: onnx.ModelProto) -> None:
    """Gives a model back the features that were dropped as its heads were attached to this backbone."""
    made = {name for node in model.graph.node for name in node.output}
    if FEATURES not in made:
        model.graph.node.extend(node for node in backbone.graph.node if made.isdisjoint(node.output))
        model.graph.output.extend(end for end in backbone.graph.output if end.name == FEATURES)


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
