"""A model's graph in words, which is the same for whoever trained it."""

import math
from collections import Counter
from pathlib import Path

import onnx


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
