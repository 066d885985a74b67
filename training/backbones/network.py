"""What the Keras ports share."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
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


class Pool(Pretrained):
    """Called, it makes the embedding of the last block's output."""

    def divide(self, output: Tensor) -> tuple[list[Tensor], Tensor]:
        """A block's vector for the whole image, if it has one, and its patches, row by row."""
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
        """`taps` number the blocks that recipes may read, from 1 to the last. They need a `Pool`."""
        super().__init__()
        self.taps = tuple(taps)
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
        *_, last = self._through_blocks(image)
        return self.pool(last)

    @property
    def graph_outputs(self) -> list[str]:
        """The names of `look`'s outputs."""
        earlier = [f"{PATCHES}_{tap}" for tap in self.taps[:-1]]
        return [EMBEDDING, FEATURES, *earlier, PATCHES] if self.taps else [EMBEDDING]

    def look(self, image: Tensor) -> dict[str, Tensor]:
        """All that one pass gives. For each tap, `features` has its summary, then its patches' statistics."""
        outputs = list(self._through_blocks(image))
        embedding = self.pool(outputs[-1])
        if not self.taps:
            return {EMBEDDING: embedding}
        features, tapped = [], []
        for tap in self.taps:
            summary, patches = self.pool.divide(outputs[tap - 1])
            mean = ops.mean(patches, axis=1)
            deviation = ops.sqrt(ops.mean(ops.square(patches - mean[:, None]), axis=1) + VARIANCE_FLOOR)
            features += [*summary, mean, deviation]
            tapped.append(patches)
        values = [embedding, ops.concatenate(features, axis=-1), *tapped]
        return dict(zip(self.graph_outputs, values, strict=True))

    def _through_blocks(self, image: Tensor) -> Iterator[Tensor]:
        # TensorFlow's CPU convolutions take channels last. The export removes this step again.
        features = self.stem(ops.transpose(image, (0, 2, 3, 1)))
        for block in self.blocks:
            features = block(features)
            yield features


# From a backbone's name, its weights file and the side of its images.
Loader = Callable[[str, Path, int], Backbone]
