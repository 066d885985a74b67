"""MobileNetV3-Large (Howard et al., 2019), over timm's tensor names.

It ends with the 960 channels that timm pools. The layer after the pooling is left out: it is over a quarter
of the weights, and with it the embedding would not be the mean patch, which heatmaps rest on.
"""

from collections.abc import Callable
from typing import NamedTuple

import onnx
import tensorflow as tf

from nestling.core.models.backbones import Size
from nestling.serving.images import Floats
from training.backbones.convolutions import AveragePooling, Convolution, ConvolutionShape
from training.backbones.network import Backbone, Pretrained, Tensor
from training.backbones.weights import Weights

Activation = Callable[[Tensor], Tensor]


def hard_sigmoid(values: Tensor) -> Tensor:
    """The export looks for this very form, and writes it as one operator."""
    return tf.nn.relu6(values + 3.0) * (1 / 6)


def hard_swish(values: Tensor) -> Tensor:
    return values * hard_sigmoid(values)


class BlockShape(NamedTuple):
    key: str
    side: int
    stride: int
    expanded: int
    squeezed: int
    """The width inside squeeze-and-excitation, or 0 for a block without it."""
    outputs: int
    activation: Activation


_BLOCKS = (
    BlockShape("0.0", 3, 1, 16, 0, 16, tf.nn.relu),
    BlockShape("1.0", 3, 2, 64, 0, 24, tf.nn.relu),
    BlockShape("1.1", 3, 1, 72, 0, 24, tf.nn.relu),
    BlockShape("2.0", 5, 2, 72, 24, 40, tf.nn.relu),
    BlockShape("2.1", 5, 1, 120, 32, 40, tf.nn.relu),
    BlockShape("2.2", 5, 1, 120, 32, 40, tf.nn.relu),
    BlockShape("3.0", 3, 2, 240, 0, 80, hard_swish),
    BlockShape("3.1", 3, 1, 200, 0, 80, hard_swish),
    BlockShape("3.2", 3, 1, 184, 0, 80, hard_swish),
    BlockShape("3.3", 3, 1, 184, 0, 80, hard_swish),
    BlockShape("4.0", 3, 1, 480, 120, 112, hard_swish),
    BlockShape("4.1", 3, 1, 672, 168, 112, hard_swish),
    BlockShape("5.0", 5, 2, 672, 168, 160, hard_swish),
    BlockShape("5.1", 5, 1, 960, 240, 160, hard_swish),
    BlockShape("5.2", 5, 1, 960, 240, 160, hard_swish),
)


def mobilenetv3_large(weights: Weights, size: Size) -> Backbone:
    stem = ActivatedConvolution(weights, "conv_stem", "bn1", ConvolutionShape(3, 16, 3, 2))
    inputs = [16, *(shape.outputs for shape in _BLOCKS)]
    blocks = [InvertedResidual(weights, shape, width) for shape, width in zip(_BLOCKS, inputs, strict=False)]
    last = ActivatedConvolution(weights, "blocks.6.0.conv", "blocks.6.0.bn1", ConvolutionShape(160, 960, 1))
    return Backbone(stem, [*blocks, last], AveragePooling(), taps=(3, 6, 12, 16))


def load_exported(backbone: Backbone, graph: onnx.GraphProto) -> None:
    """Gives the network the weights of an exported one, whose convolutions can be in only one order."""
    tensors = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    *blocks, last = backbone.blocks
    layers = [backbone.stem, *(layer for block in blocks for layer in block.in_order()), last]
    for layer, node in zip(layers, (node for node in graph.node if node.op_type == "Conv"), strict=True):
        layer.load(tensors[node.input[1]].transpose(2, 3, 1, 0), tensors[node.input[2]])


class ActivatedConvolution(Convolution):
    def call(self, features: Tensor) -> Tensor:
        return hard_swish(super().call(features))


class Pointwise(Pretrained):
    """A 1 x 1 convolution with a bias."""

    def __init__(self, weights: Weights, key: str, inputs: int, outputs: int) -> None:
        super().__init__()
        self.kernel = self.variable(weights.take(f"{key}.weight", outputs, inputs, 1, 1).T)
        self.bias = self.variable(weights.take(f"{key}.bias", outputs))

    def call(self, features: Tensor) -> Tensor:
        return tf.nn.bias_add(tf.nn.conv2d(features, self.kernel, 1, "VALID"), self.bias)

    def load(self, kernel: Floats, bias: Floats) -> None:
        self.kernel.assign(kernel)
        self.bias.assign(bias)


class SqueezeExcitation(Pretrained):
    def __init__(self, weights: Weights, key: str, width: int, squeezed: int) -> None:
        super().__init__()
        self.reduce = Pointwise(weights, f"{key}.conv_reduce", width, squeezed)
        self.expand = Pointwise(weights, f"{key}.conv_expand", squeezed, width)

    def call(self, features: Tensor) -> Tensor:
        pooled = tf.reduce_mean(features, axis=(1, 2), keepdims=True)
        return features * hard_sigmoid(self.expand(tf.nn.relu(self.reduce(pooled))))


class InvertedResidual(Pretrained):
    """Widens, filters each channel by itself, and narrows again. The first block does not widen."""

    def __init__(self, weights: Weights, shape: BlockShape, inputs: int) -> None:
        super().__init__()
        key, width = f"blocks.{shape.key}", shape.expanded
        path = [("conv_dw", ConvolutionShape(1, width, shape.side, shape.stride))]
        if width == inputs:
            path += [("conv_pw", ConvolutionShape(width, shape.outputs, 1))]
        else:
            path.insert(0, ("conv_pw", ConvolutionShape(inputs, width, 1)))
            path += [("conv_pwl", ConvolutionShape(width, shape.outputs, 1))]
        self.convolutions = [
            Convolution(weights, f"{key}.{name}", f"{key}.bn{number}", each)
            for number, (name, each) in enumerate(path, start=1)
        ]
        self.gate = SqueezeExcitation(weights, f"{key}.se", width, shape.squeezed) if shape.squeezed else None
        self._activation, self._residual = shape.activation, shape.stride == 1 and inputs == shape.outputs

    def in_order(self) -> list[Convolution | Pointwise]:
        *first, last = self.convolutions
        return [*first, *(() if self.gate is None else (self.gate.reduce, self.gate.expand)), last]

    def call(self, inputs: Tensor) -> Tensor:
        features = inputs
        for convolution in self.convolutions[:-1]:
            features = self._activation(convolution(features))
        features = self.convolutions[-1](features if self.gate is None else self.gate(features))
        return features + inputs if self._residual else features
