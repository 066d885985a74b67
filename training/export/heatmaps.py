"""Class activation maps (Zhou et al., 2016): rewrites a model's heads as weights on each patch."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from nestling.serving.heatmaps import Heatmaps
from nestling.serving.images import Floats
from nestling.serving.outputs import EMBEDDING, FEATURES, PATCHES
from training.heads.data import FeatureSet
from training.heads.linear import LinearHead

_SAMPLE = 256
# A linear head's evidence is spread over the image. A patch is drawn hottest at this many times the median.
_CONCENTRATION = 3


def write_heatmaps(
    folder: Path, model: onnx.ModelProto, heads: Sequence[LinearHead], data: FeatureSet, margin: int = 0
) -> None:
    """Writes nothing if the backbone gives no patches. `margin` is that of a centre crop, in patches."""
    ends = (end for end in model.graph.output if end.name.startswith(PATCHES))
    widths = {end.name: end.type.tensor_type.shape.dim[-1].dim_value for end in ends}
    by_input = {head.input_name: head for head in heads}
    if PATCHES in by_input:
        # Beside a head that learnt where to look, the other heads' maps would only be noise.
        _of_patch_head(by_input[PATCHES], data).write(folder)
    elif widths:
        replace(_of_pooled_heads(by_input, widths, data), margin=margin).write(folder)


def _of_patch_head(head: LinearHead, data: FeatureSet) -> Heatmaps:
    rows = data.stratified_sample(data.with_patches(data.all), _SAMPLE)
    background, kernel = (
        data.task.background_class(data.labels),
        (head.scale * head.kernel).astype(np.float32),
    )
    bias = head.bias - (0 if background is None else head.bias[background])
    present = data.task.targets(data.labels[rows], data.classes) * (np.arange(data.classes) != background)
    peaks = (data.read(PATCHES, rows) @ kernel).max(axis=1) + bias
    return Heatmaps({PATCHES: kernel}, {}, bias, _median_heat(peaks, present))


def _of_pooled_heads(heads: dict[str, LinearHead], widths: dict[str, int], data: FeatureSet) -> Heatmaps:
    """Takes the weights on pooled patches, as `Backbone.forward_features` lays those out.

    A class token has no place in the image, so its weights are left out.
    """
    rows = data.stratified_sample(data.all, _SAMPLE)
    means, stds, evidence = {}, {}, np.zeros((len(rows), data.classes), np.float32)
    if head := heads.get(FEATURES):
        features, end = data.read(FEATURES, rows), 0
        statistics = features.shape[1] // sum(widths.values())
        for name, width in widths.items():
            end += statistics * width
            pooled = slice(end - 2 * width, end)
            means[name], stds[name] = np.split(head.kernel[pooled], 2)
            evidence += features[:, pooled] @ head.kernel[pooled]
    if head := heads.get(EMBEDDING):
        pooled = slice(-widths[PATCHES], None)
        means[PATCHES] = means.get(PATCHES, 0) + head.kernel[pooled]
        evidence += data.read(EMBEDDING, rows)[:, pooled] @ head.kernel[pooled]
    bias, present = -evidence.mean(axis=0), data.task.targets(data.labels[rows], data.classes)
    return Heatmaps(means, stds, bias, _CONCENTRATION * _median_heat(evidence + bias, present))


def _median_heat(heat: Floats, present: Floats) -> float:
    """Over the classes that each image has. Both arrays have shape (images, classes)."""
    return max(float(np.median(heat[present > 0])) if present.any() else 0, 1e-3)
