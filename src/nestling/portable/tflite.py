"""Translates a portable ONNX graph into a TFLite file of built-in operators, one operator at a time.

It covers a student, its heads and the decision. TensorFlow's converter is not used, since it orders outputs
as it likes, and its float16 mode would round thresholds and costs along with the weights.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from nestling.portable.graph import INPUT, as_float16, drop_unused
from nestling.serving.sessions import open_session

Array = NDArray[Any]
Tensor = int
"""An index into the file's tensors."""

_TO_NHWC, _TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)
_TYPES = {"float32": 0, "float16": 1, "int32": 2, "uint8": 3, "int64": 4, "bool": 6}
# The options that an operator takes, unless they may be left out.
_OPTIONS = {
    "ADD": "AddOptions",
    "ARG_MAX": "ArgMaxOptions",
    "CONCATENATION": "ConcatenationOptions",
    "CONV_2D": "Conv2DOptions",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2DOptions",
    "DIV": "DivOptions",
    "FULLY_CONNECTED": "FullyConnectedOptions",
    "MUL": "MulOptions",
    "RESIZE_BILINEAR": "ResizeBilinearOptions",
    "SOFTMAX": "SoftmaxOptions",
    "SUB": "SubOptions",
} | dict.fromkeys(("MEAN", "REDUCE_MAX", "REDUCE_MIN", "SUM"), "ReducerOptions")
_ELEMENTWISE = {
    **{name: name.upper() for name in ("Add", "Cast", "Div", "Equal", "Exp", "Greater", "Less", "Log")},
    **{name: name.upper() for name in ("Mul", "Relu", "Sqrt", "Sub")},
    **{name: f"LOGICAL_{name.upper()}" for name in ("And", "Not", "Or")},
    **{
        "HardSwish": "HARD_SWISH",
        "Max": "MAXIMUM",
        "Min": "MINIMUM",
        "Sigmoid": "LOGISTIC",
        "Sum": "ADD",
        "Where": "SELECT_V2",
    },
}
_REDUCTIONS = {
    "GlobalAveragePool": "MEAN",
    "ReduceMax": "REDUCE_MAX",
    "ReduceMean": "MEAN",
    "ReduceMin": "REDUCE_MIN",
    "ReduceSum": "SUM",
}


class UntranslatableError(ValueError):
    """The graph has what a student's does not. The message names it."""


def to_tflite(model: onnx.ModelProto, metadata: Mapping[str, str]) -> bytes:
    """The file's bytes, with the graph's outputs in their order and under their names. It changes `model`."""
    graph = model.graph
    constant = _constant_values(graph)
    if others := {n.op_type for n in graph.node if n.output[0] not in constant} - _TRANSLATIONS.keys():
        raise UntranslatableError(", ".join(sorted(others)))
    translator = _Translator(_trace(model), constant)
    _fuse_hard_swish(graph)
    for node in graph.node:
        if node.output[0] not in constant:
            attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
            _TRANSLATIONS[node.op_type](translator, node, attributes)
    outputs = {end.name: translator.plain(end.name) for end in graph.output}
    return translator.file.pack({INPUT: translator.plain(INPUT)}, outputs, metadata)


def _constant_values(graph: onnx.GraphProto) -> set[str]:
    """The names of the values that are the same for every image. Shapes are, since the input's is fixed."""
    names = {"", *(tensor.name for tensor in graph.initializer)}
    for node in graph.node:
        if node.op_type == "Shape" or names.issuperset(node.input):
            names.update(node.output)
    return names


def _trace(model: onnx.ModelProto) -> dict[str, Array]:
    """Every value of the graph for a black image, which gives each its shape and type."""
    traced = onnx.ModelProto()
    traced.CopyFrom(model)
    names = [name for node in model.graph.node for name in node.output]
    traced.graph.ClearField("output")
    traced.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    image = np.zeros([side.dim_value for side in model.graph.input[0].type.tensor_type.shape.dim], np.uint8)
    values = open_session(traced.SerializeToString()).run(names, {INPUT: image})
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    return weights | dict(zip(names, values, strict=True)) | {INPUT: image}


def _fuse_hard_swish(graph: onnx.GraphProto) -> None:
    """Opset 12 spells it as x times the hard sigmoid of x, which would take five passes in TFLite."""
    gated = {
        node.output[0]: node.input[0]
        for node in graph.node
        if node.op_type == "HardSigmoid"
        and np.allclose(_slope_and_offset({each.name: each.f for each in node.attribute}), (1 / 6, 0.5))
    }
    for node in graph.node:
        for value, gate in (node.input, reversed(node.input)) if node.op_type == "Mul" else ():
            if gated.get(gate) == value:
                node.CopyFrom(helper.make_node("HardSwish", [value], node.output))
                break
    drop_unused(graph)


def _slope_and_offset(attributes: Mapping[str, Any]) -> tuple[float, float]:
    return attributes.get("alpha", 0.2), attributes.get("beta", 0.5)


class _AlignedBuffer(schema.BufferT):
    def Pack(self, builder: flatbuffers.Builder) -> int:
        """The schema asks for 16 bytes, which the generated Python code leaves out."""
        builder.Prep(16, len(self.data))
        return int(super().Pack(builder))


class _File:
    """A TFLite model of one subgraph, as it is being written."""

    def __init__(self) -> None:
        self._graph = schema.SubGraphT(tensors=[], operators=[], name="main")
        self._buffers = [schema.BufferT()]  # Tensors that hold no constant all point to this empty one.
        self._operators: list[str] = []

    def tensor(self, like: Array, buffer: int = 0) -> Tensor:
        tensors, kind = self._graph.tensors, _TYPES[like.dtype.name]
        tensors.append(schema.TensorT(list(like.shape), kind, buffer, str(len(tensors)), hasRank=True))
        return len(tensors) - 1

    def constant(self, values: Array) -> Tensor:
        if (half := as_float16(values)) is not None:
            return self.add("DEQUANTIZE", [self.constant(half)], values)
        return self.tensor(values, self._buffer(values.tobytes()))

    def add(self, operator: str, inputs: Sequence[Tensor], like: Array, **options: Any) -> Tensor:
        """Adds an operator, and returns its output, which has the shape and type of `like`."""
        if operator not in self._operators:
            self._operators.append(operator)
        entry = schema.OperatorT(self._operators.index(operator), list(inputs), [output := self.tensor(like)])
        if kind := _OPTIONS.get(operator):
            entry.builtinOptionsType = getattr(schema.BuiltinOptions, kind)
            entry.builtinOptions = getattr(schema, f"{kind}T")(**options)
        self._graph.operators.append(entry)
        return output

    def pack(
        self, inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor], metadata: Mapping[str, str]
    ) -> bytes:
        for name, tensor in {**inputs, **outputs}.items():
            self._graph.tensors[tensor].name = name
        self._graph.inputs, self._graph.outputs = list(inputs.values()), list(outputs.values())
        ends = ([schema.TensorMapT(*end) for end in side.items()] for side in (inputs, outputs))
        model = schema.ModelT(
            version=3,
            operatorCodes=list(map(_operator_code, self._operators)),
            subgraphs=[self._graph],
            description="nestling",
            buffers=self._buffers,
            metadata=[schema.MetadataT(key, self._buffer(text.encode())) for key, text in metadata.items()],
            signatureDefs=[schema.SignatureDefT(*ends, "serving_default")],
        )
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())

    def _buffer(self, data: bytes) -> int:
        self._buffers.append(_AlignedBuffer(np.frombuffer(data, np.uint8)))
        return len(self._buffers) - 1


def _operator_code(name: str) -> schema.OperatorCodeT:
    """The version is the first of the operator that takes what this module gives it."""
    code, version = (
        getattr(schema.BuiltinOperator, name),
        {"DEQUANTIZE": 3, "FULLY_CONNECTED": 5, "RESIZE_BILINEAR": 3}.get(name, 1),
    )
    return schema.OperatorCodeT(deprecatedBuiltinCode=min(code, 127), version=version, builtinCode=code)


class _Translator:
    """ONNX convolves NCHW and TFLite NHWC, so a value is held in either order, and transposed on demand."""

    def __init__(self, values: Mapping[str, Array], constant: set[str]) -> None:
        self.file, self._values, self._constant = _File(), values, constant
        self._plain = {INPUT: self.file.tensor(values[INPUT])}
        self._nhwc: dict[str, Tensor] = {}

    def plain(self, name: str) -> Tensor:
        """The value with its axes in ONNX's order."""
        if name not in self._plain:
            value = self._values[name]
            self._plain[name] = (
                self.file.constant(value)
                if name in self._constant
                else self._transposed(self._nhwc[name], _TO_NCHW, value)
            )
        return self._plain[name]

    def nhwc(self, name: str) -> Tensor:
        value = _as_nhwc(self._values[name])
        if name in self._constant:
            return self.file.constant(value)
        if name not in self._nhwc:
            self._nhwc[name] = self._transposed(self._plain[name], _TO_NHWC, value)
        return self._nhwc[name]

    def elementwise(self, node: onnx.NodeProto, attributes: Mapping[str, Any]) -> None:
        operator, (tensors, like, held) = _ELEMENTWISE[node.op_type], self._operands(node)
        while node.op_type in ("Max", "Min", "Sum") and len(tensors) > 2:
            tensors[:2] = [self.file.add(operator, tensors[:2], like)]
        held[node.output[0]] = self.file.add(operator, tensors, like)

    def hard_sigmoid(self, node: onnx.NodeProto, attributes: Mapping[str, Any]) -> None:
        (tensor,), like, held = self._operands(node)
        numbers = (*_slope_and_offset(attributes), 0, 1)
        for operator, number in zip(("MUL", "ADD", "MAXIMUM", "MINIMUM"), numbers, strict=True):
            tensor = self.file.add(operator, [tensor, self.file.constant(np.array(number, np.float32))], like)
        held[node.output[0]] = tensor

    def convolution(self, node: onnx.NodeProto, attributes: Mapping[str, Any]) -> None:
        kernel, groups = self._values[node.input[1]], attributes.get("group", 1)
        is_plain = attributes.get("auto_pad", b"NOTSET") in (b"NOTSET", b"VALID") and kernel.ndim == 4
        if not is_plain or groups not in (1, len(kernel)) or (groups > 1 and kernel.shape[1] > 1):
            raise UntranslatableError("a Conv that is grouped, or padded automatically")
        if set(attributes.get("dilations", [1])) != {1}:
            raise UntranslatableError("a dilated Conv")
        image, (down, across) = self.nhwc(node.input[0]), attributes.get("strides", (1, 1))
        top, left, bottom, right = attributes.get("pads", (0, 0, 0, 0))
        margins, padding = ((0, 0), (top, bottom), (left, right), (0, 0)), schema.Padding.VALID
        if (down, across) == (1, 1) and (2 * top + 1, 2 * left + 1) == (
            2 * bottom + 1,
            2 * right + 1,
        ) == kernel.shape[2:]:
            padding = schema.Padding.SAME
        elif np.any(margins):
            padded = np.pad(_as_nhwc(self._values[node.input[0]]), margins)
            image = self.file.add("PAD", [image, self._integers(margins)], padded)
        options = {"padding": padding, "strideH": down, "strideW": across}
        operator, axes = ("DEPTHWISE_CONV_2D", (1, 2, 3, 0)) if groups > 1 else ("CONV_2D", _TO_NHWC)
        self._nhwc[node.output[0]] = self.file.add(
            operator,
            [image, self.file.constant(kernel.transpose(axes)), self._bias(node, len(kernel))],
            _as_nhwc(self._values[node.output[0]]),
            **options | ({"depthMultiplier": 1} if groups > 1 else {}),
        )

    def dense(self, node: onnx.NodeProto, attributes: Mapping[str, Any]) -> None:
        kernel = self._values[node.input[1]]
        is_plain = [attributes.get(*each) for each in (("alpha", 1), ("beta", 1), ("transA", 0))] == [1, 1, 0]
        if not is_plain or node.input[1] not in self._constant or kernel.ndim != 2:
            raise UntranslatableError(f"a {node.op_type} that is not a dense layer")
        rows = kernel if attributes.get("transB") else kernel.T
        inputs = [self.plain(node.input[0]), self.file.constant(rows), self._bias(node, len(rows))]
        self._add_plain(node, "FULLY_CONNECTED", inputs, keepNumDims=True)

    def reduction(self, node: onnx.NodeProto, attributes: Mapping[str, Any]) -> None:
        source, result, operator = node.input[0], node.output[0], _REDUCTIONS[node.op_type]
        rank, keeps = self._values[source].ndim, bool(attributes.get("keepdims", 1))
        every = range(2 if node.op_type == "GlobalAveragePool" else 0, rank)
        given = self._values[node.input[1]] if node.input[1:] else attributes.get("axes", every)
        axes = sorted(axis % rank for axis in given)
        if source in self._nhwc and axes == [2, 3]:
            held, like = (
                (self._nhwc, _as_nhwc(self._values[result])) if keeps else (self._plain, self._values[result])
            )
            held[result] = self.file.add(
                operator, [self._nhwc[source], self._integers([1, 2])], like, keepDims=keeps
            )
        else:
            self._add_plain(node, operator, [self.plain(source), self._integers(axes)], keepDims=keeps)

    def transpose(self, node: onnx.NodeProto, attributes: Mapping[str, Any]) -> None:
        source, result = node.input[0], node.output[0]
        axes = tuple(attributes.get("perm", reversed(range(self._values[source].ndim))))
        if axes == _TO_NCHW:
            self._nhwc[result] = self.plain(source)
        elif axes == _TO_NHWC:
            self._plain[result] = self.nhwc(source)
        else:
            self._plain[result] = self._transposed(self.plain(source), axes, self._values[result])

    def reshape(self, node: onnx.NodeProto, attributes: Mapping[str, Any]) -> None:
        shape = self._integers(self._values[node.output[0]].shape)
        self._add_plain(node, "RESHAPE", [self.plain(node.input[0]), shape])

    def slice(self, node: onnx.NodeProto, attributes: Mapping[str, Any]) -> None:
        source, result = node.input[0], node.output[0]
        shape, (starts, _, *more) = self._values[source].shape, (self._values[n] for n in node.input[1:])
        if len(shape) != 4 or (len(more) > 1 and (more[1] != 1).any()):
            raise UntranslatableError("a Slice that is not a crop")
        begin = np.zeros(4, int)
        begin[more[0] if more else np.arange(len(starts))] = starts
        like = _as_nhwc(self._values[result])
        box = [self._integers([begin[axis] % shape[axis] for axis in _TO_NHWC]), self._integers(like.shape)]
        self._nhwc[result] = self.file.add("SLICE", [self.nhwc(source), *box], like)

    def resize(self, node: onnx.NodeProto, attributes: Mapping[str, Any]) -> None:
        corners = attributes.get("coordinate_transformation_mode", b"half_pixel")
        if (attributes.get("mode"), corners) != (b"linear", b"half_pixel"):
            raise UntranslatableError("a Resize that is not bilinear")
        like = _as_nhwc(self._values[node.output[0]])
        inputs = [self.nhwc(node.input[0]), self._integers(like.shape[1:3])]
        self._nhwc[node.output[0]] = self.file.add("RESIZE_BILINEAR", inputs, like, halfPixelCenters=True)

    def concatenation(self, node: onnx.NodeProto, attributes: Mapping[str, Any]) -> None:
        self._add_plain(node, "CONCATENATION", list(map(self.plain, node.input)), axis=attributes["axis"])

    def softmax(self, node: onnx.NodeProto, attributes: Mapping[str, Any]) -> None:
        if self._values[node.input[0]].ndim != 2:
            raise UntranslatableError("a Softmax of more than two axes")
        self._add_plain(node, "SOFTMAX", [self.plain(node.input[0])], beta=1.0)

    def argmax(self, node: onnx.NodeProto, attributes: Mapping[str, Any]) -> None:
        axis, result = attributes.get("axis", 0), self._values[node.output[0]]
        inputs, like = (
            [self.plain(node.input[0]), self._integers([axis])],
            self._values[node.input[0]].argmax(axis),
        )
        index = self.file.add("ARG_MAX", inputs, like.astype(np.int64), outputType=_TYPES["int64"])
        self._add_plain(node, "RESHAPE", [index, self._integers(result.shape)])

    def _operands(self, node: onnx.NodeProto) -> tuple[list[Tensor], Array, dict[str, Tensor]]:
        """An elementwise node's inputs in one order of axes, its result in that order, and its place."""
        result, varying = self._values[node.output[0]], set(node.input) - self._constant
        if varying & self._nhwc.keys() and all(self._values[name].ndim == result.ndim for name in varying):
            return list(map(self.nhwc, node.input)), _as_nhwc(result), self._nhwc
        return list(map(self.plain, node.input)), result, self._plain

    def _add_plain(self, node: onnx.NodeProto, operator: str, inputs: list[Tensor], **options: Any) -> None:
        self._plain[node.output[0]] = self.file.add(operator, inputs, self._values[node.output[0]], **options)

    def _bias(self, node: onnx.NodeProto, width: int) -> Tensor:
        bias = self._values[node.input[2]] if any(node.input[2:]) else np.float32(0)
        return self.file.constant(np.broadcast_to(bias.ravel(), width))

    def _transposed(self, tensor: Tensor, axes: Sequence[int], like: Array) -> Tensor:
        return self.file.add("TRANSPOSE", [tensor, self._integers(axes)], like)

    def _integers(self, values: Sequence[Any]) -> Tensor:
        return self.file.constant(np.array(values, np.int32))


def _as_nhwc(values: Array) -> Array:
    """A value with fewer than four axes gets the leading ones that broadcasting would give it."""
    return values.reshape((1,) * (4 - values.ndim) + values.shape).transpose(_TO_NHWC)


_TRANSLATIONS: dict[str, Callable[[_Translator, onnx.NodeProto, Mapping[str, Any]], None]] = {
    **dict.fromkeys(_ELEMENTWISE, _Translator.elementwise),
    **dict.fromkeys(_REDUCTIONS, _Translator.reduction),
    **dict.fromkeys(("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"), _Translator.reshape),
    **dict.fromkeys(("Gemm", "MatMul"), _Translator.dense),
    "ArgMax": _Translator.argmax,
    "Concat": _Translator.concatenation,
    "Conv": _Translator.convolution,
    "HardSigmoid": _Translator.hard_sigmoid,
    "Resize": _Translator.resize,
    "Slice": _Translator.slice,
    "Softmax": _Translator.softmax,
    "Transpose": _Translator.transpose,
}
