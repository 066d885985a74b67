"""The student's network: MobileNetV3-Large with square-root pooling, and a centre crop of a larger input."""

from collections.abc import Iterator
from pathlib import Path

import onnx
import tensorflow as tf

from nestling.core.models.backbones import SIZE, STUDENT
from nestling.core.models.students import STRIDE, crop_margin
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
    """Takes the whole image at any size, so that whatever serves it need not know of the crop."""

    def __init__(self, weights: Path, start: Path | None = None) -> None:
        """`weights` is the pretrained file, and `start` the folder of an earlier student to go on from."""
        pretrained = load_backbone(STUDENT, weights, SIZE)
        super().__init__(pretrained.stem, pretrained.blocks, SquareRootPooling(), pretrained.taps[-1:])
        self.gives = (EMBEDDING, PATCHES)
        if start:
            load_exported(self, onnx.load(start / ORIGINAL_FILE).graph)

    def _block_outputs(self, image: Tensor) -> Iterator[Tensor]:
        edge = STRIDE * crop_margin(image.shape[-1])
        return super()._block_outputs(image[:, :, edge:-edge, edge:-edge] if edge else image)
