"""DINOv2-small, over the tensor names of facebook/dinov2-small.

Layer normalisation and GELU are spelled out: Keras' own export to operators that opset 12 lacks, and these
exact forms are the ones that ONNX Runtime fuses into single kernels.
"""

import math

import numpy as np
import tensorflow as tf
from keras import ops

from training.backbones.network import Backbone, Pool, Pretrained, Tensor
from training.backbones.weights import Weights
from training.serving.images import Floats

WIDTH = 384
DEPTH = 12
HEADS = 6
PATCH = 14
TRAINED_GRID = 37


def dinov2_small(weights: Weights, size: int) -> Backbone:
    blocks = [Block(weights, f"encoder.layer.{index}") for index in range(DEPTH)]
    return Backbone(Patches(weights, size // PATCH), blocks, Tokens(weights), taps=(3, 6, 9, 12))


class Linear(Pretrained):
    def __init__(self, weights: Weights, key: str, inputs: int = WIDTH, outputs: int = WIDTH) -> None:
        super().__init__()
        self.kernel = self.variable(weights.take(f"{key}.weight", outputs, inputs).T)
        self.bias = self.variable(weights.take(f"{key}.bias", outputs))

    def call(self, tokens: Tensor) -> Tensor:
        # Keras' matmul would wrap the product in shape arithmetic, which then blocks fusion.
        return tf.matmul(tokens, self.kernel) + self.bias


class Norm(Pretrained):
    def __init__(self, weights: Weights, key: str) -> None:
        super().__init__()
        self.scale = self.variable(weights.take(f"{key}.weight", WIDTH))
        self.bias = self.variable(weights.take(f"{key}.bias", WIDTH))

    def call(self, tokens: Tensor) -> Tensor:
        centred = tokens - ops.mean(tokens, axis=-1, keepdims=True)
        variance = ops.mean(centred**2.0, axis=-1, keepdims=True)
        return centred / ops.sqrt(variance + 1e-6) * self.scale + self.bias


class Patches(Pretrained):
    """The class token, then a token for each patch, with their positions added."""

    def __init__(self, weights: Weights, grid: int) -> None:
        super().__init__()
        key = "embeddings.patch_embeddings.projection"
        positions = weights.take("embeddings.position_embeddings", 1, 1 + TRAINED_GRID**2, WIDTH)[0]
        self.grid = grid
        self.kernel = self.variable(
            weights.take(f"{key}.weight", WIDTH, 3, PATCH, PATCH).transpose(2, 3, 1, 0)
        )
        self.bias = self.variable(weights.take(f"{key}.bias", WIDTH))
        first = weights.take("embeddings.cls_token", 1, 1, WIDTH)[0] + positions[:1]
        self.offsets = self.variable(np.concatenate([first, _resize_positions(positions[1:], grid)]))

    def call(self, image: Tensor) -> Tensor:
        patches = ops.conv(image, self.kernel, strides=PATCH, data_format="channels_last") + self.bias
        tokens = ops.reshape(patches, (-1, self.grid**2, WIDTH))
        # The class token is the offsets' first row, so the graph never needs the batch's size.
        return ops.pad(tokens, ((0, 0), (1, 0), (0, 0))) + self.offsets


def _resize_positions(positions: Floats, grid: int) -> Floats:
    """Bicubic resizing as PyTorch does it (a = -0.75, edges repeated), which is what the weights expect."""
    centres = (np.arange(grid) + 0.5) * TRAINED_GRID / grid - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    gap = np.abs(taps - centres[:, None])
    shares = np.where(gap <= 1, 1.25 * gap**3 - 2.25 * gap**2 + 1, -0.75 * (gap - 1) * (gap - 2) ** 2)
    taps = taps.clip(0, TRAINED_GRID - 1)
    table = positions.reshape(TRAINED_GRID, TRAINED_GRID, WIDTH)
    rows = np.einsum("yt,ytxc->yxc", shares, table[taps])
    resized = np.einsum("xt,yxtc->yxc", shares, rows[:, taps])
    return np.asarray(resized.reshape(grid**2, WIDTH), np.float32)


class Attention(Pretrained):
    def __init__(self, weights: Weights, key: str) -> None:
        super().__init__()
        self.query = Linear(weights, f"{key}.attention.query")
        self.key = Linear(weights, f"{key}.attention.key")
        self.value = Linear(weights, f"{key}.attention.value")
        self.project = Linear(weights, f"{key}.output.dense")

    def call(self, tokens: Tensor) -> Tensor:
        count = tokens.shape[1]
        by_head = (-1, count, HEADS, WIDTH // HEADS)
        query = ops.transpose(ops.reshape(self.query(tokens), by_head), (0, 2, 1, 3))
        key = ops.transpose(ops.reshape(self.key(tokens), by_head), (0, 2, 3, 1))
        value = ops.transpose(ops.reshape(self.value(tokens), by_head), (0, 2, 1, 3))
        shares = ops.softmax(ops.matmul(query, key) * (WIDTH // HEADS) ** -0.5)
        mixed = ops.transpose(ops.matmul(shares, value), (0, 2, 1, 3))
        return self.project(ops.reshape(mixed, (-1, count, WIDTH)))


class Block(Pretrained):
    def __init__(self, weights: Weights, key: str) -> None:
        super().__init__()
        self.attention_norm = Norm(weights, f"{key}.norm1")
        self.attention = Attention(weights, f"{key}.attention")
        self.attention_scale = self.variable(weights.take(f"{key}.layer_scale1.lambda1", WIDTH))
        self.mlp_norm = Norm(weights, f"{key}.norm2")
        self.widen = Linear(weights, f"{key}.mlp.fc1", outputs=4 * WIDTH)
        self.narrow = Linear(weights, f"{key}.mlp.fc2", inputs=4 * WIDTH)
        self.mlp_scale = self.variable(weights.take(f"{key}.layer_scale2.lambda1", WIDTH))

    def call(self, tokens: Tensor) -> Tensor:
        tokens = tokens + self.attention(self.attention_norm(tokens)) * self.attention_scale
        hidden = self.widen(self.mlp_norm(tokens))
        hidden = hidden * (ops.erf(hidden / math.sqrt(2)) + 1.0) * 0.5
        return tokens + self.narrow(hidden) * self.mlp_scale


class Tokens(Pool):
    """The class token beside the mean patch token."""

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self.norm = Norm(weights, "layernorm")

    def call(self, tokens: Tensor) -> Tensor:
        summary, patches = self.divide(tokens)
        return ops.concatenate([*summary, ops.mean(patches, axis=1)], axis=-1)

    def divide(self, output: Tensor) -> tuple[list[Tensor], Tensor]:
        tokens = self.norm(output)
        return [tokens[:, 0]], tokens[:, 1:]
