"""A student's teacher, as Train leaves it for Evaluate: its heads and its card, without the backbone."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx

from nestling.serving.engines import ORIGINAL_FILE
from training.export.graph import attach_heads
from training.heads.linear import LinearHead

TEACHER_FOLDER = "teacher"
_HEADS_FILE = "heads.npz"
_PARTS = ("kernel", "bias", "scale")


def write_heads(folder: Path, heads: Sequence[LinearHead]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    arrays = {f"{head.input_name}-{part}": getattr(head, part) for head in heads for part in _PARTS}
    np.savez(folder / _HEADS_FILE, format=1, inputs=[head.input_name for head in heads], **arrays)


def attach_backbone(folder: Path, backbone: onnx.ModelProto) -> None:
    """Makes a whole model of the folder."""
    with np.load(folder / _HEADS_FILE, allow_pickle=False) as file:
        heads = [LinearHead(n, *(file[f"{n}-{part}"] for part in _PARTS)) for n in file["inputs"].tolist()]
    attach_heads(backbone, heads)
    onnx.save(backbone, folder / ORIGINAL_FILE)
