"""DINOv2, over the tensor names of facebook/dinov2-small and facebook/dinov2-base.

Layer normalisation and GELU are spelled out: Keras' own export to operators that opset 12 lacks, and these
exact forms are the ones that ONNX Runtime fuses into single kernels.
"""

import math

import numpy as np
import tensorflow as tf
from keras import ops

from nestling.core.models.backbones import Size
from nestling.serving.images import Floats
from training.backbones.network import Backbone, Pooling, Pretrained, Tensor
from training.backbones.weights import Weights

DEPTH = 12
HEAD_WIDTH = 64
PATCH = 14
TRAINED_GRID = 37


def dinov2_small(weights: Weights, size: Size) -> Backbone:
    return _dinov2(weights, size, width=384)


def dinov2_base(weights: Weights, size: Size) -> Backbone:
    return _dinov2(weights, size, width=768)


def _dinov2(weights: Weights, size: Size, width: int) -> Backbone:
    blocks = [TransformerBlock(weights, f"encoder.layer.{index}", width) for index in range(DEPTH)]
    rows, columns = (np.broadcast_to(size, 2) // PATCH).tolist()
    stem = PatchEmbedding(weights, (rows, columns), width)
    return Backbone(stem, blocks, TokenPooling(weights, width), taps=(3, 6, 9, 12))


class Linear(Pretrained):
    def __init__(self, weights: Weights, key: str, inputs: int, outputs: int) -> None:
        super().__init__()
        self.kernel = self.variable(weights.take(f"{key}.weight", outputs, inputs).T)
        self.bias = self.variable(weights.take(f"{key}.bias", outputs))

    def call(self, tokens: Tensor) -> Tensor:
        # Keras' matmul would wrap the product in shape arithmetic, which then blocks fusion.
        return tf.matmul(tokens, self.kernel) + self.bias


class LayerNorm(Pretrained):
    def __init__(self, weights: Weights, key: str, width: int) -> None:
        super().__init__()
        self.scale = self.variable(weights.take(f"{key}.weight", width))
        self.bias = self.variable(weights.take(f"{key}.bias", width))

    def call(self, tokens: Tensor) -> Tensor:
        centred = tokens - ops.mean(tokens, axis=-1, keepdims=True)
        variance = ops.mean(centred**2.0, axis=-1, keepdims=True)
        return centred / ops.sqrt(variance + 1e-6) * self.scale + self.bias


class PatchEmbedding(Pretrained):
    """The class token, then a token for each patch, with their positions added."""

    def __init__(self, weights: Weights, grid: tuple[int, int], width: int) -> None:
        super().__init__()
        key = "embeddings.patch_embeddings.projection"
        positions = weights.take("embeddings.position_embeddings", 1, 1 + TRAINED_GRID**2, width)[0]
        self.grid, self.width = grid, width
        self.kernel = self.variable(
            weights.take(f"{key}.weight", width, 3, PATCH, PATCH).transpose(2, 3, 1, 0)
        )
        self.bias = self.variable(weights.take(f"{key}.bias", width))
        first = weights.take("embeddings.cls_token", 1, 1, width)[0] + positions[:1]
        self.positions = self.variable(np.concatenate([first, _resize_positions(positions[1:], grid)]))

    def call(self, image: Tensor) -> Tensor:
        patches = ops.conv(image, self.kernel, strides=PATCH, data_format="channels_last") + self.bias
        tokens = ops.reshape(patches, (-1, math.prod(self.grid), self.width))
        # The class token is the first row of the positions, so the graph never needs the batch's size.
        return ops.pad(tokens, ((0, 0), (1, 0), (0, 0))) + self.positions


def _resize_positions(positions: Floats, grid: tuple[int, int]) -> Floats:
    """Bicubic resizing as PyTorch does it (a = -0.75, edges repeated), which is what the weights expect."""
    table = positions.reshape(TRAINED_GRID, TRAINED_GRID, -1)
    for side in grid:
        centres = (np.arange(side) + 0.5) * TRAINED_GRID / side - 0.5
        taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
        gap = np.abs(taps - centres[:, None])
        weights = np.where(gap <= 1, 1.25 * gap**3 - 2.25 * gap**2 + 1, -0.75 * (gap - 1) * (gap - 2) ** 2)
        # It resizes the first axis and swaps the two, so the second turn puts them back.
        table = np.einsum("yt,ytxc->xyc", weights, table[taps.clip(0, TRAINED_GRID - 1)])
    return np.asarray(table.reshape(math.prod(grid), -1), np.float32)


class Attention(Pretrained):
    def __init__(self, weights: Weights, key: str, width: int) -> None:
        super().__init__()
        self.query = Linear(weights, f"{key}.attention.query", width, width)
        self.key = Linear(weights, f"{key}.attention.key", width, width)
        self.value = Linear(weights, f"{key}.attention.value", width, width)
        self.project = Linear(weights, f"{key}.output.dense", width, width)

    def call(self, tokens: Tensor) -> Tensor:
        _, count, width = tokens.shape
        by_head = (-1, count, width // HEAD_WIDTH, HEAD_WIDTH)
        query = ops.transpose(ops.reshape(self.query(tokens), by_head), (0, 2, 1, 3))
        key = ops.transpose(ops.reshape(self.key(tokens), by_head), (0, 2, 3, 1))
        value = ops.transpose(ops.reshape(self.value(tokens), by_head), (0, 2, 1, 3))
        attention = ops.softmax(ops.matmul(query, key) * HEAD_WIDTH**-0.5)
        mixed = ops.transpose(ops.matmul(attention, value), (0, 2, 1, 3))
        return self.project(ops.reshape(mixed, (-1, count, width)))


class TransformerBlock(Pretrained):
    def __init__(self, weights: Weights, key: str, width: int) -> None:
        super().__init__()
        self.attention_norm = LayerNorm(weights, f"{key}.norm1", width)
        self.attention = Attention(weights, f"{key}.attention", width)
        self.attention_scale = self.variable(weights.take(f"{key}.layer_scale1.lambda1", width))
        self.mlp_norm = LayerNorm(weights, f"{key}.norm2", width)
        self.widen = Linear(weights, f"{key}.mlp.fc1", width, 4 * width)
        self.narrow = Linear(weights, f"{key}.mlp.fc2", 4 * width, width)
        self.mlp_scale = self.variable(weights.take(f"{key}.layer_scale2.lambda1", width))

    def call(self, tokens: Tensor) -> Tensor:
        tokens = tokens + self.attention(self.attention_norm(tokens)) * self.attention_scale
        hidden = self.widen(self.mlp_norm(tokens))
        hidden = hidden * (ops.erf(hidden / math.sqrt(2)) + 1.0) * 0.5
        return tokens + self.narrow(hidden) * self.mlp_scale


class TokenPooling(Pooling):
    """The class token beside the mean patch token."""

    def __init__(self, weights: Weights, width: int) -> None:
        super().__init__()
        self.norm = LayerNorm(weights, "layernorm", width)

    def call(self, tokens: Tensor) -> Tensor:
        class_token, patches = self.split_tokens(tokens)
        return ops.concatenate([*class_token, ops.mean(patches, axis=1)], axis=-1)

    def split_tokens(self, output: Tensor) -> tuple[list[Tensor], Tensor]:
        tokens = self.norm(output)
        return [tokens[:, 0]], tokens[:, 1:]
