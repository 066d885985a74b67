"""What the Keras ports share: a backbone is a stem, blocks and a pooling layer."""

from collections.abc import Iterator, Sequence
from typing import Any

import keras
from keras import ops

from nestling.serving.images import Floats
from nestling.serving.outputs import EMBEDDING, FEATURES, PATCHES, VARIANCE_FLOOR

Tensor = Any


class Pretrained(keras.layers.Layer):
    """A layer whose variables start from given values, so that it is complete once constructed."""

    def __init__(self) -> None:
        super().__init__()
        self.built = True

    def variable(self, values: Floats, trainable: bool = True) -> Tensor:
        return self.add_weight(
            shape=values.shape, initializer=lambda shape, dtype: values, trainable=trainable
        )


class Pooling(Pretrained):
    """Pools the last block's output into the embedding, which must end with the mean patch, for heatmaps."""

    def split_tokens(self, output: Tensor) -> tuple[list[Tensor], Tensor]:
        """A block's class token, if it has one, and its patches, of shape (batch, patches, width).

        The patches lie row by row on a square grid.
        """
        raise NotImplementedError


class Backbone(keras.Model):
    """Normalised NCHW images to embeddings. It starts frozen; fine-tuning unfreezes the last `blocks`."""

    def __init__(
        self,
        stem: Pretrained,
        blocks: Sequence[Pretrained],
        pool: keras.layers.Layer,
        taps: Sequence[int] = (),
    ) -> None:
        """`taps` count from 1, and end with the last block. They give features and patches via `pool`."""
        super().__init__()
        self.taps = tuple(taps)
        self.gives: tuple[str, ...] = (EMBEDDING, FEATURES, PATCHES) if taps else (EMBEDDING,)
        self.stem = stem
        self.blocks = list(blocks)
        self.pool = pool
        self.built = True
        for part in (stem, *blocks, pool):
            part.trainable = False

    def unfreeze(self, blocks: int) -> list[tuple[str, keras.layers.Layer]]:
        """Makes the last blocks trainable, and with all of them the stem too. Returns those parts, named."""
        parts = [("stem", self.stem)]
        parts += [(f"block{number}", block) for number, block in enumerate(self.blocks, start=1)]
        parts += [("pool", self.pool)]
        unfrozen = parts if blocks >= len(self.blocks) else parts[-blocks - 1 :]
        for _, part in unfrozen:
            part.trainable = True
        return unfrozen

    def call(self, image: Tensor) -> Tensor:
        *_, last = self._block_outputs(image)
        return self.pool(last)

    @property
    def graph_outputs(self) -> list[str]:
        """The names of the outputs of `forward_features` that are exported."""
        earlier = [f"{PATCHES}_{tap}" for tap in self.taps[:-1]]
        return [name for name in (EMBEDDING, FEATURES, *earlier, PATCHES) if name.split("_")[0] in self.gives]

    def forward_features(self, image: Tensor) -> dict[str, Tensor]:
        """The embedding and, with taps, the features and each tapped block's patches.

        For each tap, `features` has its class token if any, then its patches' mean and standard deviation.
        """
        blocks = list(self._block_outputs(image))
        outputs, features = {EMBEDDING: self.pool(blocks[-1])}, []
        for tap in self.taps:
            token, patches = self.pool.split_tokens(blocks[tap - 1])
            mean = ops.mean(patches, axis=1)
            std = ops.sqrt(ops.mean(ops.square(patches - mean[:, None]), axis=1) + VARIANCE_FLOOR)
            features += [*token, mean, std]
            outputs[PATCHES if tap == self.taps[-1] else f"{PATCHES}_{tap}"] = patches
        return outputs | ({FEATURES: ops.concatenate(features, axis=-1)} if features else {})

    def _block_outputs(self, image: Tensor) -> Iterator[Tensor]:
        # TensorFlow's CPU convolutions take channels last. The export removes this step again.
        features = self.stem(ops.transpose(image, (0, 2, 3, 1)))
        for block in self.blocks:
            features = block(features)
            yield features
