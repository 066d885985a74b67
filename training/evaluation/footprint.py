"""Measures a model's size, and the time of its forward pass."""

import time
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from nestling.core.gate.trade import Footprint
from nestling.serving.card import Card
from nestling.serving.engines import ORIGINAL_FILE, OnnxEngine
from nestling.serving.postprocessing import BANK_FILE

# The passes end at whichever limit comes first, though never before the second, as the first one warms up.
_PASSES, _SECONDS = 10, 0.25


def measure_footprint(folder: Path) -> Footprint:
    """The time is the quickest pass's CPU time, which other work on the host hardly moves."""
    engine, card = OnnxEngine(folder / ORIGINAL_FILE), Card.read(folder)
    image, times = np.zeros((1, 3, *card.preprocessing.shape), np.float32), list[float]()
    while len(times) < 2 or (len(times) < _PASSES and sum(times) < _SECONDS):
        started = time.thread_time()
        engine.run(image, alone=False, more=card.answers.outputs)
        times.append(time.thread_time() - started)
    size = sum(file.stat().st_size for file in (folder / ORIGINAL_FILE, folder / BANK_FILE) if file.is_file())
    if not card.backbone_key:  # A frozen backbone has no such weights.
        size -= _saved_by_float16(onnx.load(folder / ORIGINAL_FILE).graph)
    return Footprint(megabytes=_rounded(size / 1e6), milliseconds=_rounded(min(times) * 1e3))


def _saved_by_float16(graph: onnx.GraphProto) -> int:
    """In bytes. A device's file has weights in half the space if that loses nothing, as with a student's."""
    weights = (numpy_helper.to_array(t) for t in graph.initializer if t.data_type == onnx.TensorProto.FLOAT)
    with np.errstate(over="ignore"):
        return sum(each.nbytes // 2 for each in weights if np.array_equal(each.astype(np.float16), each))


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")
