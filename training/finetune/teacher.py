"""Knowledge distillation: what a teacher says of each image, and the loss for differing from it.

The teacher is the frozen backbone with its heads. The student matches its softened answers (Hinton et al.,
2015) and, through a linear layer, its embedding and its patches (FitNets: Romero et al., 2015). Its cached
patches are cropped, mirrored and turned as the image is, which gives a target for each place in the view.
That costs nothing, but says little that is new. So it also answers some blends of two images, which the
student sees too (consistent teaching: Beyer et al., 2022).
"""

import math
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, Protocol

import keras
import numpy as np
import tensorflow as tf
from PIL import Image

from nestling.analysis.arrays import Indices
from nestling.analysis.ridge import ridge_path
from nestling.core.models.students import STRIDE, student_blends
from nestling.serving.heatmaps import patch_grid
from nestling.serving.images import Floats, Pixels
from nestling.serving.outputs import EMBEDDING, PATCHES
from nestling.serving.sessions import cores
from training.backbones.network import Pretrained, Tensor
from training.backbones.prepared import Embedder
from training.data.channels import Channels
from training.finetune.views import View
from training.heads.linear import LinearHead, mean_and_std

TEMPERATURE = 3.0
# At full heed: the share of the labels' loss that the teacher's answers take, and the features' weights.
ANSWER_SHARE, EMBEDDING_WEIGHT, PATCH_WEIGHT = 0.9, 1.0, 1.0
# A teacher is fully heeded while its validation loss is lower than the student's by this share.
FULL_LEAD = 0.5
_STATISTICS_IMAGES = 64


class Images(Protocol):
    def __len__(self) -> int: ...

    def image(self, index: int, size: int) -> Image.Image: ...


class Lesson(NamedTuple):
    """The teacher's outputs for one view, or for a batch. Its features are standardised."""

    logits: Floats
    embedding: Floats
    patches: Floats
    """Of shape (the student's patches, width)."""
    has_logits: Floats
    has_patches: Floats
    """1 or 0. Only a sample of a large dataset has its patches cached, and some heads read those."""


class Teacher:
    """Its rows count through the train split and then the unlabelled images."""

    def __init__(self, channels: Channels, heads: Sequence[LinearHead], unlabelled: Images | None) -> None:
        """The heads must not have been fitted on the validation split, which judges them."""
        self._data = data = channels.data
        self._heads, self._count, self.unlabelled = heads, len(data.train), unlabelled
        self._reads_patches = any(head.input_name == PATCHES for head in heads)
        self.judged_on = data.with_patches(data.validation) if self._reads_patches else data.validation
        self._temperature, self.loss = 1.0, math.inf
        if len(self.judged_on):
            logits, labels = data.logits(heads, self.judged_on), data.labels[self.judged_on]
            self._temperature, scores = data.task.calibrate(logits, labels)
            self.loss = scores.loss
        self._embedding = mean_and_std(data.read(EMBEDDING, data.train))
        # With no patches at all, each image has one blank patch, which has no weight.
        sample = data.with_patches(data.train)[:_STATISTICS_IMAGES]
        patches = data.read(PATCHES, sample) if len(sample) else np.zeros((1, 1, 1), np.float32)
        _, count, width = patches.shape
        self._patch = mean_and_std(patches.reshape(-1, width))
        self._grid = (*patch_grid(count, channels.preprocessing.shape), width)
        self.preprocessing, self.blends = channels.preprocessing, student_blends(channels.config)
        self._embedder = Embedder(channels.backbone_graph.parent, channels.config)
        self._names = [*data.vectors, *([PATCHES] if len(sample) else [])]
        self.margin = 0
        """That of the student's centre crop, in its patches."""
        self._channels, self._others = channels, []
        if unlabelled:
            print("Asking the teacher about the unlabelled images", flush=True)
            self._others = self._run(unlabelled, range(len(unlabelled)), View(), self._names)

    def heed(self, student_loss: float) -> float:
        """From 1, while the teacher is far ahead on the validation split, to 0 once the student draws level.

        A student that heeded an equal would be held at that level, and never show that it can do better.
        """
        lead = 1 - self.loss / max(student_loss, 1e-9)
        return float(np.clip(lead / FULL_LEAD, 0, 1))

    def lesson(self, row: int, view: View, size: int) -> Lesson:
        """From the row's cached outputs, for a student with an input of this size."""
        return self._lesson(self._outputs(row), view, size)

    def answer(self, pixels: Pixels, size: int) -> Lesson:
        """The lesson of any image, which takes a pass through the backbone."""
        return self._lesson(self._embedder.extract(pixels, self._names), View(), size)

    def embed(self, rows: Indices, view: View) -> Floats:
        """The embeddings of a view of these train and validation images, of shape (rows, width)."""
        outputs = self._run(self._channels.all_images(), rows, view, [EMBEDDING])
        return np.array([each[EMBEDDING] for each in outputs], np.float32)

    def _lesson(self, outputs: dict[str, Floats], view: View, size: int) -> Lesson:
        logits = np.zeros(self._data.classes, np.float32)
        if has_logits := PATCHES in outputs or not self._reads_patches:
            for head in self._heads:
                logits += head.logits(outputs[head.input_name][None])[0] / self._temperature
        side = size // STRIDE
        middle = slice(self.margin, self.margin + side)
        patches = np.zeros((side * side, self._grid[-1]), np.float32)
        if has_patches := PATCHES in outputs:
            seen = view.of_grid(outputs[PATCHES].reshape(self._grid), side + 2 * self.margin)[middle, middle]
            patches = (seen.reshape(patches.shape) - self._patch[0]) / self._patch[1]
        embedding = (outputs[EMBEDDING] - self._embedding[0]) / self._embedding[1]
        values = (logits, embedding, patches, has_logits, has_patches)
        return Lesson(*(np.asarray(value, np.float32) for value in values))

    def _outputs(self, row: int) -> dict[str, Floats]:
        if row >= self._count:
            return {name: value.astype(np.float32) for name, value in self._others[row - self._count].items()}
        names = [*self._data.vectors, *([PATCHES] if row in self._data.patches else [])]
        return {name: self._data.read(name, np.array([row]))[0] for name in names}

    def _run(
        self, images: Images, rows: Iterable[int], view: View, names: Sequence[str]
    ) -> list[dict[str, Floats]]:
        def run(row: int) -> dict[str, Floats]:
            pixels = view.of_image(images.image(row, self.preprocessing.size), self.preprocessing)
            outputs = self._embedder.extract(pixels, names)
            return {name: value.astype(np.float16) for name, value in outputs.items()}

        with ThreadPoolExecutor(cores()) as pool:
            return list(pool.map(run, rows))


class Regressor(Pretrained):
    """A linear layer from the student's features to the teacher's, which is used only in training.

    It starts as a ridge regression, since a random one would first undo what the student knows.
    """

    def __init__(self, features: Floats, targets: Floats) -> None:
        super().__init__()
        self._mean, self._std = mean_and_std(features)
        (kernel,) = ridge_path((features - self._mean) / self._std, targets, [features.shape[1]])
        self.kernel = self.variable(kernel)

    def call(self, features: Tensor, targets: Tensor) -> Tensor:
        """Each image's mean squared error."""
        standardised = tf.reshape((features - self._mean) / self._std, (-1, len(self._mean)))
        errors = tf.reshape(standardised @ self.kernel, tf.shape(targets)) - targets
        return tf.reduce_mean(tf.square(errors), axis=tuple(range(1, len(targets.shape))))


class DistillationLoss(Pretrained):
    def __init__(self, activation: str, patches: Floats, lessons: Lesson) -> None:
        """Takes some images' lessons, and the student's patches of shape (images, patches, width)."""
        super().__init__()
        self._activation = keras.activations.get(activation)
        self.embedding = Regressor(patches.mean(axis=1), lessons.embedding)
        self.patches = Regressor(*(each.reshape(-1, each.shape[-1]) for each in (patches, lessons.patches)))

    def call(self, logits: Tensor, outputs: dict[str, Tensor], lesson: Lesson, weights: Tensor) -> Tensor:
        """For each image, a value with the gradient of its loss. `weights` are those of the answers."""
        # For a softmax and for sigmoids alike, this difference is the gradient of the cross-entropy.
        gap = self._activation(logits / TEMPERATURE) - self._activation(lesson.logits / TEMPERATURE)
        answers = TEMPERATURE * tf.reduce_sum(tf.stop_gradient(gap) * logits, axis=1)
        return (
            ANSWER_SHARE * answers * weights * lesson.has_logits
            + EMBEDDING_WEIGHT * self.embedding(outputs[EMBEDDING], lesson.embedding)
            + PATCH_WEIGHT * self.patches(outputs[PATCHES], lesson.patches) * lesson.has_patches
        )
