"""The student's network: MobileNetV3-Large with square-root pooling, and perhaps a centre crop."""

from collections.abc import Iterator
from pathlib import Path

import onnx
import tensorflow as tf

from nestling.core.models.backbones import SIZE, STUDENT
from nestling.core.models.students import crop_edge
from nestling.serving.engines import ORIGINAL_FILE
from nestling.serving.outputs import EMBEDDING, PATCHES
from training.backbones.convolutions import AveragePooling
from training.backbones.export import load_backbone
from training.backbones.mobilenet import load_exported
from training.backbones.network import Backbone, Tensor

# Keeps the square root's gradient finite for a channel that is silent.
_FLOOR = 0.01


class SquareRootPooling(AveragePooling):
    """Power normalisation (Perronnin et al., 2010): the square root of each channel's mean activation.

    A small subject then counts for more beside its background.
    """

    def call(self, features: Tensor) -> Tensor:
        return tf.sqrt(super().call(tf.nn.relu(features)) + _FLOOR)

    def split_tokens(self, output: Tensor) -> tuple[list[Tensor], Tensor]:
        """The patches are scaled so that the embedding is their mean, which heatmaps rest on."""
        _, patches = super().split_tokens(tf.nn.relu(output))
        return [], (patches + _FLOOR) / tf.reshape(self.call(output), (-1, 1, patches.shape[-1]))


class StudentBackbone(Backbone):
    """With `cropped`, it enlarges the middle of its input, so whatever serves it need not know of the crop.

    A larger input would keep more detail, but the cache holds most photos only at the usual size.
    """

    def __init__(self, weights: Path, start: Path | None = None, cropped: bool = False) -> None:
        """`weights` is the pretrained file, and `start` the folder of an earlier student to go on from."""
        pretrained = load_backbone(STUDENT, weights, SIZE)
        super().__init__(pretrained.stem, pretrained.blocks, SquareRootPooling(), pretrained.taps[-1:])
        self.gives, self.cropped = (EMBEDDING, PATCHES), cropped
        if start:
            load_exported(self, onnx.load(start / ORIGINAL_FILE).graph)

    def _block_outputs(self, image: Tensor) -> Iterator[Tensor]:
        if self.cropped:
            edge = crop_edge(size := image.shape[-1])
            middle = tf.transpose(image[:, :, edge:-edge, edge:-edge], (0, 2, 3, 1))
            image = tf.transpose(tf.image.resize(middle, (size, size)), (0, 3, 1, 2))
        return super()._block_outputs(image)
