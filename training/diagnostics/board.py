"""Curves and histograms for TensorBoard."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorboard  # noqa: F401 (tf.summary needs it, and this import gets it installed)
import tensorflow as tf

# TensorFlow's histogram holds every value once for each bucket.
_MOST_VALUES = 20_000


class Board:
    def __init__(self, folder: Path) -> None:
        self._writer = tf.summary.create_file_writer(str(folder))

    def scalars(self, values: Mapping[str, float], epoch: int) -> None:
        with self._writer.as_default(epoch):
            for name, value in values.items():
                tf.summary.scalar(name.replace(":", "/"), value)
        self._writer.flush()

    def histograms(self, kind: str, parts: Mapping[str, Sequence[Any]], epoch: int) -> None:
        """One for each part of the network, from a sample of all its tensors' values."""
        with self._writer.as_default(epoch):
            for name, tensors in parts.items():
                values = np.concatenate([np.ravel(tensor.numpy()) for tensor in tensors])
                sample = np.random.default_rng(0).choice(
                    values, min(len(values), _MOST_VALUES), replace=False
                )
                tf.summary.histogram(f"{kind}/{name}", sample[np.isfinite(sample)])
        self._writer.flush()
