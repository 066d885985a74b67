"""What fine-tuning writes for TensorBoard: curves, histograms, and a profile of a few steps."""

import cProfile
import pstats
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tensorboard  # noqa: F401 (tf.summary needs it, and this import gets it installed)
import tensorflow as tf
from tensorflow.tsl.profiler.protobuf.xplane_pb2 import XSpace

# TensorFlow's histogram holds every value once for each bucket.
_MOST_VALUES = 20_000


class SummaryWriter:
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


_KINDS = 15
_PYTHON_LINES = 40


class Profiler:
    """`operations` is filled in when the window closes."""

    def __init__(self, folder: Path, window: range, operations: dict[str, float]) -> None:
        self._folder, self._window, self._operations = folder, window, operations
        self._python: cProfile.Profile | None = None

    @contextmanager
    def step(self, number: int) -> Iterator[None]:
        if number in self._window and not self._python:
            tf.profiler.experimental.start(str(self._folder))
            self._python = cProfile.Profile()
            self._python.enable()
        with tf.profiler.experimental.Trace("train", step_num=number, _r=1):
            yield
        if number + 1 not in self._window:
            self.close()

    def close(self) -> None:
        if not self._python:
            return
        self._python.disable()
        tf.profiler.experimental.stop()
        self._python.dump_stats(self._folder / "python.prof")
        with (self._folder / "python.txt").open("w") as text:
            pstats.Stats(self._python, stream=text).sort_stats("cumulative").print_stats(_PYTHON_LINES)
        self._python = None
        self._operations.update(_costliest(max(self._folder.rglob("*.xplane.pb"))))


def _costliest(trace: Path) -> dict[str, float]:
    seconds: dict[str, float] = defaultdict(float)
    for plane in XSpace.FromString(trace.read_bytes()).planes:
        for event in (event for line in plane.lines for event in line.events):
            # An operation is named `scope/name:Kind`. The runtime's own events are `Class::method`.
            name = plane.event_metadata[event.metadata_id].name
            if name.count(":") == 1 and (kind := name.partition(":")[2]).isidentifier():
                seconds[kind] += event.duration_ps / 1e12
    return dict(sorted(seconds.items(), key=lambda item: -item[1])[:_KINDS])
