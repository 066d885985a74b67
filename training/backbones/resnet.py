"""ResNet-18 and ResNet-50, over timm's tensor names."""

from collections.abc import Sequence
from itertools import accumulate

import tensorflow as tf
from keras import ops

from nestling.core.models.backbones import Size
from training.backbones.convolutions import AveragePooling, Convolution, ConvolutionShape, padding
from training.backbones.network import Backbone, Pretrained, Tensor
from training.backbones.weights import Weights


def resnet18(weights: Weights, size: Size) -> Backbone:
    return _resnet(weights, depths=(2, 2, 2, 2), bottleneck=False)


def resnet50(weights: Weights, size: Size) -> Backbone:
    return _resnet(weights, depths=(3, 4, 6, 3), bottleneck=True)


def _resnet(weights: Weights, depths: Sequence[int], bottleneck: bool) -> Backbone:
    blocks = []
    inputs = 64
    for stage, depth in enumerate(depths):
        width = 64 * 2**stage
        for index in range(depth):
            stride = 2 if stage > 0 and index == 0 else 1
            if bottleneck:
                path = [
                    ConvolutionShape(inputs, width, 1),
                    ConvolutionShape(width, width, 3, stride),
                    ConvolutionShape(width, 4 * width, 1),
                ]
            else:
                path = [ConvolutionShape(inputs, width, 3, stride), ConvolutionShape(width, width, 3)]
            blocks.append(ResidualBlock(weights, f"layer{stage + 1}.{index}", path, stride))
            inputs = path[-1].outputs
    return Backbone(Stem(weights), blocks, AveragePooling(), taps=list(accumulate(depths)))


class Stem(Pretrained):
    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self.convolution = Convolution(weights, "conv1", "bn1", ConvolutionShape(3, 64, 7, 2))

    def call(self, image: Tensor) -> Tensor:
        return tf.nn.max_pool2d(ops.relu(self.convolution(image)), 3, 2, padding(1))


class ResidualBlock(Pretrained):
    def __init__(self, weights: Weights, key: str, path: Sequence[ConvolutionShape], stride: int) -> None:
        super().__init__()
        self.convolutions = [
            Convolution(weights, f"{key}.conv{number}", f"{key}.bn{number}", shape)
            for number, shape in enumerate(path, start=1)
        ]
        projection = ConvolutionShape(path[0].inputs, path[-1].outputs, 1, stride)
        self.shortcut = None
        if projection.inputs != projection.outputs:
            self.shortcut = Convolution(weights, f"{key}.downsample.0", f"{key}.downsample.1", projection)

    def call(self, features: Tensor) -> Tensor:
        shortcut = features if self.shortcut is None else self.shortcut(features)
        for convolution in self.convolutions[:-1]:
            features = ops.relu(convolution(features))
        return ops.relu(self.convolutions[-1](features) + shortcut)
