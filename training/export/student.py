"""Writes a fine-tuned MobileNetV3, with a head that has learnt from the validation split too."""

from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from nestling.analysis.arrays import Floats
from nestling.core.tasks.task import TASKS
from nestling.serving.images import Preprocessing
from nestling.serving.outputs import EMBEDDING
from training.data.channels import Channels
from training.export.artifact import run_graph, write_model
from training.export.graph import attach_heads
from training.export.heatmaps import write_heatmaps
from training.heads.data import FeatureSet
from training.heads.ensemble import fit_ensemble
from training.heads.lda import ShrinkageLDA
from training.heads.linear import LinearHead
from training.heads.selection import MAX_IMAGES
from training.tasks.task import SplitScores

# A portable file holds the bank too. This many rows take 2 MB beside the network's 6, which leaves 2 of the
# promised 10 for the head.
STUDENT_BANK_ROWS = 1024
_HEATMAP_IMAGES = 256
_SHRINKAGE = 0.6


@dataclass(frozen=True)
class Student:
    """A network whose weights were fitted on the train split alone."""

    backbone: onnx.ModelProto
    """From `image` to `embedding` and `patches`."""
    head: LinearHead
    preprocessing: Preprocessing
    about: dict[str, Any]
    """For the lineage."""
    why: str
    margin: int = 0
    """That of its centre crop, in patches."""

    @property
    def graph(self) -> onnx.ModelProto:
        """With the head, and kernels that float16 holds, so that a device's file answers as was judged."""
        attach_heads(model := deepcopy(self.backbone), [self.head])
        for tensor in model.graph.initializer:
            if len(tensor.dims) > 1:
                values, most = numpy_helper.to_array(tensor), np.finfo(np.float16).max
                rounded = values.clip(-most, most).astype(np.float16).astype(values.dtype)
                tensor.CopyFrom(numpy_helper.from_array(rounded, tensor.name))
        return model


def write_student(
    folder: Path, channels: Channels, student: Student, lineage: dict[str, Any]
) -> tuple[float, SplitScores]:
    """Returns the temperature, and the scores of held-out answers for the validation split."""
    data, held_out = channels.data, None
    # LDA needs one class for each image, and adds little to a head that has seen many.
    refits = TASKS[data.task.name].exclusive_classes and len(data.all) <= MAX_IMAGES
    rows = data.all if refits else data.stratified_sample(data.train, _HEATMAP_IMAGES)
    embeddings = run_graph(student.graph, channels, rows, student.preprocessing)[EMBEDDING]
    in_train = rows < len(data.train)
    vectors = {EMBEDDING: (embeddings[in_train], embeddings[~in_train])}
    seen = FeatureSet(data.task, data.classes, data.labels[rows], data.families[rows], vectors, {})
    if refits:
        head, held_out = stack_with_lda(student.head, seen)
        student = replace(student, head=head)
    graph, preprocessing = (
        student.graph,
        replace(student.preprocessing, pixel_range=channels.dataset.pixel_range),
    )
    scores = write_model(folder, channels, graph, preprocessing, STUDENT_BANK_ROWS, held_out, **lineage)
    write_heatmaps(folder, graph, [student.head], seen, student.margin)
    return scores


def stack_with_lda(head: LinearHead, data: FeatureSet) -> tuple[LinearHead, Floats]:
    """Stacks a head that has seen only the train split with LDA on both splits, as one linear layer.

    Also returns out-of-fold logits of shape (validation images, classes), which the weights were fitted to.
    """
    lda, rows = ShrinkageLDA(data, _SHRINKAGE), data.validation
    own = data.logits([head], rows)
    out_of_fold = np.empty_like(own)
    for held in filter(np.any, data.folds(rows)):
        out_of_fold[held] = data.logits([lda.fit(np.r_[data.train, rows[~held]])], rows[held])
    ensemble = fit_ensemble([own, out_of_fold], data.labels[rows], data.task)
    first, second = map(LinearHead.scaled, (head, lda.fit(data.all)), ensemble.weights)
    stacked = LinearHead(EMBEDDING, first.kernel + second.kernel, first.bias + second.bias + ensemble.bias)
    return stacked, ensemble.logits
