"""What the Keras ports share."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras

from training.serving.images import Floats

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


class Backbone(keras.Model):
    """Normalised NCHW images to embeddings. It starts frozen; fine-tuning unfreezes the last `blocks`."""

    def __init__(self, stem: Pretrained, blocks: Sequence[Pretrained], pool: keras.layers.Layer) -> None:
        super().__init__()
        self.stem = stem
        self.blocks = list(blocks)
        self.pool = pool
        self.built = True
        for part in (stem, *blocks, pool):
            part.trainable = False

    def thaw(self, blocks: int) -> list[tuple[str, keras.layers.Layer]]:
        """Makes the last blocks trainable, and with all of them the stem too. Returns those parts, named."""
        parts = [("stem", self.stem)]
        parts += [(f"block{number}", block) for number, block in enumerate(self.blocks, start=1)]
        parts += [("pool", self.pool)]
        thawed = parts if blocks >= len(self.blocks) else parts[-blocks - 1 :]
        for _, part in thawed:
            part.trainable = True
        return thawed

    def call(self, image: Tensor) -> Tensor:
        # TensorFlow's CPU convolutions take channels last. The export removes this step again.
        features = self.stem(keras.ops.transpose(image, (0, 2, 3, 1)))
        for block in self.blocks:
            features = block(features)
        return self.pool(features)


# From a backbone's name, its weights file and the side of its images.
Loader = Callable[[str, Path, int], Backbone]
