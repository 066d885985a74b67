"""Dynamic int8 quantisation of a trained model, before it is evaluated."""

import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import onnx

from nestling.serving.classifier import Classifier
from nestling.serving.engines import ORIGINAL_FILE
from nestling.serving.images import Pixels

SAMPLE = 100
MIN_AGREEMENT, MAX_PROBABILITY_CHANGE = 0.97, 0.05


def quantise_if_alike(folder: Path, images: Sequence[Pixels]) -> str:
    """Puts an int8 graph in the model's folder, if it answers these images nearly alike. Returns why."""
    original = Classifier.load(folder)
    with tempfile.TemporaryDirectory() as scratch:
        trial = Path(shutil.copytree(folder, Path(scratch, "model")))
        if not _quantise(trial / ORIGINAL_FILE):
            return "It is not quantised, as it has no matrix product that would gain."
        before, after = original.predict(images), Classifier.load(trial).predict(images)
        alike = int((before.chosen == after.chosen).all(axis=1).sum())
        change = float(before.distances(after).mean())
        figures = (
            f"left {alike} of {len(images)} validation answers alike, and moved probabilities by "
            f"{change:.3f} on average"
        )
        if alike < MIN_AGREEMENT * len(images) or change > MAX_PROBABILITY_CHANGE:
            return f"It is not quantised, as int8 {figures}."
        shutil.copyfile(trial / ORIGINAL_FILE, folder / ORIGINAL_FILE)
    # Cached embeddings are the fp32 backbone's. With no key, every job runs this model's own graph.
    replace(original.card, backbone_key=None, lineage=original.card.lineage | {"int8": True}).write(folder)
    return f"It is quantised to int8, which {figures}."


def _quantise(graph: Path) -> bool:
    """Rewrites the file. Returns False if it has nothing to quantise."""
    from onnxruntime.quantization import QuantType, quantize_dynamic

    model = onnx.load(graph)
    # A layer that narrows follows an activation, whose outliers lose the most in eight bits.
    weights = {t.name for t in model.graph.initializer if len(t.dims) == 2 and t.dims[0] <= t.dims[1]}
    chosen = [node for node in model.graph.node if node.op_type == "MatMul" and node.input[1] in weights]
    for number, node in enumerate(chosen):
        node.name = node.name or f"product_{number}"
    if chosen:
        # Integer convolutions are slower than float ones, and the full range overflows on CPUs without VNNI.
        quantize_dynamic(
            model,
            graph,
            ["MatMul"],
            per_channel=True,
            reduce_range=True,
            weight_type=QuantType.QInt8,
            nodes_to_quantize=[node.name for node in chosen],
        )
    return bool(chosen)
