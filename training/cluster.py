"""The hosts and GPUs that train together.

A host that is alone imports TensorFlow, which takes seconds, only once something asks for its strategy.
"""

import hashlib
import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nestling.core.errors import NestlingError


class Cluster:
    """Every host must make the same calls in the same order. By default it is this host alone."""

    def __init__(self, strategy: Any = None, index: int = 0, size: int = 1) -> None:
        self._given, self.index, self.size = strategy, index, size

    @cached_property
    def strategy(self) -> Any:
        """A `tf.distribute.Strategy`."""
        import tensorflow as tf

        if self._given:
            return self._given
        several = len(tf.config.list_physical_devices("GPU")) > 1
        return tf.distribute.MirroredStrategy() if several else tf.distribute.get_strategy()

    @classmethod
    def _from_environment(cls) -> Self:
        config = json.loads(os.environ.get("TF_CONFIG", "{}"))
        if len(workers := config.get("cluster", {}).get("worker", [])) > 1:
            import tensorflow as tf

            return cls(tf.distribute.MultiWorkerMirroredStrategy(), config["task"]["index"], len(workers))
        return cls()

    @classmethod
    @contextmanager
    def joined(cls) -> Iterator[Self]:
        """Waits for the other hosts, and explains TensorFlow's failures. Enter it before using TensorFlow."""
        cluster = cls._from_environment()
        try:
            yield cluster
        except Exception as error:
            tf = sys.modules.get("tensorflow")
            if tf and isinstance(error, tf.errors.ResourceExhaustedError):
                raise NestlingError(
                    "Training ran out of memory. Lower training.batch_size or unfreeze_blocks."
                ) from error
            if tf and isinstance(error, tf.errors.UnavailableError | tf.errors.AbortedError):
                raise NestlingError(
                    f"Another host was lost. `nestling retry` goes on. {error.message:.300}"
                ) from error
            raise

    @property
    def share(self) -> slice:
        """This host's part of any sequence."""
        return slice(self.index, None, self.size)

    def total(self, values: NDArray[Any]) -> NDArray[np.float64]:
        """All-reduce: the sum of every host's values."""
        wide = values.astype(np.float64)
        return wide if self.size == 1 else np.asarray(self._mean(wide).numpy() * self.size)

    def agree(self, what: str, data: bytes) -> str:
        """The digest of `data`, which must be the same on every host."""
        digest = hashlib.sha256(data).digest()[:8]
        table = np.zeros((self.size, len(digest)))
        table[self.index] = list(digest)
        if np.ptp(self.total(table).round(), axis=0).any():
            raise NestlingError(f"The hosts differ in their {what}. Run again with --force.")
        return digest.hex()

    @cached_property
    def _mean(self) -> Any:
        import tensorflow as tf

        def average(values: tf.Tensor) -> tf.Tensor:
            return self.strategy.reduce("MEAN", self.strategy.run(tf.identity, (values,)), axis=None)

        return tf.function(average, autograph=False)
