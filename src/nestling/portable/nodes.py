"""Writes ONNX nodes for a batch of one, in forms that mean the same in every opset from 9 on."""

from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper

Value = str
"""The name of a tensor in the graph."""
_TINY = np.finfo(np.float32).tiny


class Nodes:
    """Appends to a graph. An input that is not a `Value` becomes a constant, in float32 if it is a float."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._graph = graph

    def __call__(self, operator: str, *inputs: Value | ArrayLike, name: str = "", **attributes: Any) -> Value:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        output = name or f"{operator}_{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def softmax(self, logits: Value) -> Value:
        return self("Softmax", logits, axis=1)

    def log(self, probabilities: Value) -> Value:
        """With the floor that serving has, so that a probability of 0 gives a number."""
        return self("Log", self("Max", probabilities, _TINY))

    def argmax(self, scores: Value) -> Value:
        """From shape (1, classes) to the first index of the greatest, of shape (1, 1)."""
        return self("Cast", self("ArgMax", scores, axis=1), to=TensorProto.INT32)

    def one_hot(self, index: Value, classes: int) -> Value:
        """From shape (1, 1) to a mask of shape (1, classes)."""
        return self("Equal", index, np.arange(classes, dtype=np.int32)[None])

    def as_float(self, mask: Value) -> Value:
        return self("Cast", mask, to=TensorProto.FLOAT)

    def masked_sum(self, values: Value, mask: Value) -> Value:
        """From shape (1, classes) to (1, 1)."""
        return self("ReduceSum", self("Mul", values, self.as_float(mask)))

    def any(self, mask: Value) -> Value:
        """From shape (1, classes) to (1, 1)."""
        return self("Greater", self("ReduceMax", self.as_float(mask)), 0.0)

    def _constant(self, values: ArrayLike) -> Value:
        array, name = np.asarray(values), f"constant_{len(self._graph.initializer)}"
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name
