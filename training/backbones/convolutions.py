"""The layers that the convolutional ports share, over timm's tensor names."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf
from keras import ops

from nestling.serving.images import Floats
from training.backbones.network import Pooling, Pretrained, Tensor
from training.backbones.weights import Weights


class ConvolutionShape(NamedTuple):
    inputs: int
    """The channels that each output reads. With 1, the convolution is depthwise."""
    outputs: int
    side: int
    stride: int = 1


def padding(margin: int) -> list[list[int]]:
    """Pads every side alike, as the weights expect. With a stride, Keras' "same" does not."""
    return [[0, 0], [margin, margin], [margin, margin], [0, 0]]


class Convolution(Pretrained):
    """A convolution and its batch normalisation, whose statistics never change."""

    def __init__(self, weights: Weights, key: str, norm_key: str, shape: ConvolutionShape) -> None:
        super().__init__()
        kernel = weights.take(f"{key}.weight", shape.outputs, shape.inputs, shape.side, shape.side)
        self.margin = shape.side // 2
        self.stride = shape.stride
        self.depthwise = shape.inputs == 1
        self.kernel = self.variable(kernel.transpose(2, 3, 1, 0))
        self.scale = self.variable(weights.take(f"{norm_key}.weight", shape.outputs))
        self.bias = self.variable(weights.take(f"{norm_key}.bias", shape.outputs))
        self.mean = self.variable(weights.take(f"{norm_key}.running_mean", shape.outputs), trainable=False)
        self.variance = self.variable(weights.take(f"{norm_key}.running_var", shape.outputs), trainable=False)

    def call(self, features: Tensor) -> Tensor:
        factor = self._factor()
        if self.depthwise:
            convolved = self._depthwise(features, tf.transpose(self.kernel * factor, (0, 1, 3, 2)))
        else:
            convolved = tf.nn.conv2d(features, self.kernel * factor, self.stride, padding(self.margin))
        return tf.nn.bias_add(convolved, self.bias - self.mean * factor)

    def load(self, kernel: Floats, bias: Floats) -> None:
        """Takes weights with the normalisation folded in. A channel whose scale is 0 keeps its kernel."""
        factor = self._factor().numpy()
        self.kernel.assign(np.divide(kernel, factor, out=self.kernel.numpy(), where=factor != 0))
        self.bias.assign(bias + self.mean * factor)

    def _factor(self) -> Tensor:
        return self.scale / ops.sqrt(self.variance + 1e-5)

    def _depthwise(self, features: Tensor, kernel: Tensor) -> Tensor:
        """With oneDNN, TensorFlow aborts the process if a depthwise convolution is given its margins."""
        strides = [1, self.stride, self.stride, 1]
        if self.stride == 1:
            return tf.nn.depthwise_conv2d(features, kernel, strides, "SAME")
        return tf.nn.depthwise_conv2d(tf.pad(features, padding(self.margin)), kernel, strides, "VALID")


class AveragePooling(Pooling):
    def call(self, features: Tensor) -> Tensor:
        return ops.mean(features, axis=(1, 2))

    def split_tokens(self, output: Tensor) -> tuple[list[Tensor], Tensor]:
        _, height, width, channels = output.shape
        return [], ops.reshape(output, (-1, height * width, channels))
