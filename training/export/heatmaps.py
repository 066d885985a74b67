"""Rewrites a model's heads as what they make of each place, for its heatmaps."""

from collections.abc import Sequence

import numpy as np
import onnx

from nestling.serving.heatmaps import Heatmaps
from nestling.serving.images import Floats
from nestling.serving.outputs import FEATURES, PATCHES
from training.heads.data import Data
from training.heads.linear import Part

_SAMPLE = 256
# A linear head's evidence is spread over the image. A place is drawn hottest at this many times the usual.
_CONCENTRATED = 3


def heatmaps_of(model: onnx.ModelProto, parts: Sequence[Part], data: Data) -> Heatmaps | None:
    ends = (end for end in model.graph.output if end.name.startswith(PATCHES))
    widths = {end.name: end.type.tensor_type.shape.dim[-1].dim_value for end in ends}
    if not widths or FEATURES not in data.vectors:
        return None
    # Beside a head that learnt where to look, the others' shares would only be noise.
    if part := next((part for part in parts if part.reads == PATCHES), None):
        return _of_patches(part, data)
    return _of_linear_heads(parts, widths, data)


def _of_patches(part: Part, data: Data) -> Heatmaps:
    rows, background = data.at_most(_SAMPLE, data.with_patches(data.all)), data.task.background(data.labels)
    kernel = (part.gain * part.kernel).astype(np.float32)
    offsets = part.bias - (0 if background is None else part.bias[background])
    shown = data.task.targets(data.labels[rows], data.classes) * (np.arange(data.classes) != background)
    peaks = (data.read(PATCHES, rows) @ kernel).max(axis=1) + offsets
    return Heatmaps({PATCHES: kernel}, {}, offsets, _usual(peaks, shown))


def _of_linear_heads(parts: Sequence[Part], widths: dict[str, int], data: Data) -> Heatmaps:
    """A class token has no place, so its weights are left out."""
    rows = data.at_most(_SAMPLE, data.all)
    features = data.read(FEATURES, rows)
    # For each tap, the features are its class token if it has one, then a mean, then a deviation.
    pieces = features.shape[1] // sum(widths.values())
    whole = next((part.kernel.copy() for part in parts if part.reads == FEATURES), None)
    kernel = np.zeros((features.shape[1], data.classes), np.float32) if whole is None else whole
    means, deviations, end = {}, {}, 0
    for name, width in widths.items():
        start, end = end, end + pieces * width
        kernel[start : end - 2 * width] = 0
        means[name], deviations[name] = kernel[end - 2 * width : end - width], kernel[end - width : end]
    for part in parts:
        if part.reads != FEATURES:  # The embedding ends with the last block's mean.
            means[PATCHES] += part.kernel[-widths[PATCHES] :]
    evidence = features @ kernel
    offsets = -evidence.mean(axis=0)
    scale = _CONCENTRATED * _usual(evidence + offsets, data.task.targets(data.labels[rows], data.classes))
    if whole is None:
        means, deviations = {PATCHES: means[PATCHES]}, {}
    return Heatmaps(means, deviations, offsets, scale)


def _usual(heat: Floats, shown: Floats) -> float:
    """Over the images that have a class, for that class."""
    return max(float(np.median(heat[shown > 0])) if shown.any() else 0, 1e-3)
