"""The hosts and GPUs that train together."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from nestling.core.errors import NestlingError


class Cluster:
    """Every host must make the same calls in the same order. By default it is this host alone."""

    def __init__(self, strategy: tf.distribute.Strategy | None = None, index: int = 0, size: int = 1) -> None:
        self.strategy = strategy or tf.distribute.get_strategy()
        self.index, self.size = index, size
        self._mean = tf.function(self._average, autograph=False)

    @classmethod
    def _from_environment(cls) -> Self:
        config = json.loads(os.environ.get("TF_CONFIG", "{}"))
        if len(workers := config.get("cluster", {}).get("worker", [])) > 1:
            return cls(tf.distribute.MultiWorkerMirroredStrategy(), config["task"]["index"], len(workers))
        if len(tf.config.list_physical_devices("GPU")) > 1:
            return cls(tf.distribute.MirroredStrategy())
        return cls()

    @classmethod
    @contextmanager
    def joined(cls) -> Iterator[Self]:
        """Waits for the other hosts, and explains TensorFlow's failures. Enter it before using TensorFlow."""
        cluster = cls._from_environment()
        try:
            yield cluster
        except tf.errors.ResourceExhaustedError as error:
            raise NestlingError(
                "Training ran out of memory. Lower training.batch_size or unfreeze_blocks."
            ) from error
        except (tf.errors.UnavailableError, tf.errors.AbortedError) as error:
            raise NestlingError(
                f"Another host was lost. `nestling retry` goes on. {error.message:.300}"
            ) from error

    @property
    def share(self) -> slice:
        """This host's part of any sequence."""
        return slice(self.index, None, self.size)

    def total(self, values: NDArray[Any]) -> NDArray[np.float64]:
        """All-reduce: the sum of every host's values."""
        wide = values.astype(np.float64)
        return wide if self.size == 1 else np.asarray(self._mean(tf.constant(wide)).numpy() * self.size)

    def agree(self, what: str, data: bytes) -> str:
        """The digest of `data`, which must be the same on every host."""
        digest = hashlib.sha256(data).digest()[:8]
        table = np.zeros((self.size, len(digest)))
        table[self.index] = list(digest)
        if np.ptp(self.total(table).round(), axis=0).any():
            raise NestlingError(f"The hosts differ in their {what}. Run again with --force.")
        return digest.hex()

    def _average(self, values: tf.Tensor) -> tf.Tensor:
        return self.strategy.reduce("MEAN", self.strategy.run(tf.identity, (values,)), axis=None)
