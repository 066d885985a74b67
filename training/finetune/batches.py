"""The input pipeline: streams augmented batches to every replica, each reading only its own part.

An image's augmentation and dropout depend only on the seed, the epoch and the image. So a resumed job, or
one with more hosts, takes the very steps that one uninterrupted host would.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

from nestling.core.settings.training import Augmentation, TrainingSettings
from nestling.serving.images import Floats, Pixels, Preprocessing, normalise
from training.data.channels import ImageReader
from training.finetune.teacher import Lesson, Teacher
from training.finetune.views import View, blend
from training.tasks.task import Labels

# At most this share of the views are blends. Their crops can be bold, as the teacher answers what is left.
MAX_BLEND_SHARE, BLEND_MIN_AREA = 0.5, 0.5
# Fills a batch out, so that every replica always has work of one shape. It has no weight.
_PADDING = -1


class Batches:
    """With a `teacher`, each image comes with its lesson, and the unlabelled images follow the labelled."""

    def __init__(
        self,
        strategy: tf.distribute.Strategy,
        images: ImageReader,
        settings: TrainingSettings,
        preprocessing: Preprocessing | None = None,
        teacher: Teacher | None = None,
    ) -> None:
        self._strategy, self.images, self._settings, self._teacher = strategy, images, settings, teacher
        self._preprocessing = preprocessing or images.preprocessing
        self._shape = (3, *self._preprocessing.shape)
        self._unlabelled: Any = (teacher and teacher.unlabelled) or ()
        self._total = len(images) + len(self._unlabelled)
        self.size = min(settings.batch_size, len(images))
        self.count = math.ceil(self._total / self.size)
        self._per_replica = math.ceil(self.size / strategy.num_replicas_in_sync)

    def shuffled(
        self, epoch: int, skip: int, width: int, augment: list[Augmentation] | None = None, heed: float = 0
    ) -> Iterator[Any]:
        """Augmented images, their labels and weights, dropout for an embedding of `width`, and any lesson.

        As far as the teacher is heeded, some images give way to blends. Those have no label, and so a weight
        of 0, as unlabelled images do. Before a lesson comes a 1, or a 0 for padding.
        """
        settings, labels, teacher = self._settings, self.images.labels, self._teacher
        weights = (self.images.task.sample_weights(labels) * len(labels)).astype(np.float32)
        size, kinds = self._preprocessing.size, settings.augment if augment is None else augment
        blends = teacher.blends / (settings.epochs * self._total) if teacher else 0

        def read(row: int) -> tuple[Any, ...]:
            # Padding repeats a real image, since a blank one could give activations that are not finite.
            index, labelled = max(row, 0), 0 <= row < len(labels)
            rng = np.random.default_rng([settings.seed, epoch, index + 1])
            view = View.draw(kinds, rng)
            dropout = (rng.random(width) >= settings.dropout) / (1 - settings.dropout)
            lesson: Lesson | None
            if teacher and row != _PADDING and rng.random() < heed * min(blends, MAX_BLEND_SHARE):
                (pixels, lesson), labelled = self._blend(teacher, index, kinds, rng), False
            else:
                pixels = view.of_image(self._image(index, size), self._preprocessing)
                lesson = teacher.lesson(index, view, size) if teacher else None
            return (
                normalise(pixels, self._preprocessing),
                *((labels[row], weights[row]) if labelled else (labels[0], np.float32(0))),
                dropout.astype(np.float32),
                *((np.float32(row >= 0), *lesson) if lesson else ()),
            )

        order = np.random.default_rng([settings.seed, epoch]).permutation(self._total)
        specs = [tf.TensorSpec(value.shape, value.dtype) for value in read(_PADDING)]
        return self._stream(self._slots(order)[skip:], read, specs)

    def in_order(self) -> Iterator[Any]:
        def read(row: int) -> tuple[Floats]:
            return (normalise(self.images.pixels(max(row, 0), self._preprocessing), self._preprocessing),)

        return self._stream(self._slots(np.arange(len(self.images))), read, [tf.TensorSpec(self._shape)])

    def without_padding(self, outputs: Floats) -> Floats:
        """From a row for each slot of `in_order` to a row for each image."""
        return np.asarray(outputs[self._slots(np.arange(len(self.images))).ravel() != _PADDING])

    def _image(self, index: int, size: int) -> Image.Image:
        images, at = self.images, index
        if index >= len(images):
            images, at = self._unlabelled, index - len(images)
        return images.image(at, size)

    def _blend(
        self, teacher: Teacher, index: int, kinds: list[Augmentation], rng: np.random.Generator
    ) -> tuple[Pixels, Lesson]:
        """A blend of this image with less of any other, and the teacher's answer for that very blend."""
        own, size = rng.uniform(0.5, 1), max(self._preprocessing.size, teacher.preprocessing.size)
        parts = [
            (self._image(at, size), View.draw(kinds, rng, BLEND_MIN_AREA), share)
            for at, share in ((index, own), (int(rng.integers(self._total)), 1 - own))
        ]
        lesson = teacher.answer(blend(parts, teacher.preprocessing), self._preprocessing.size)
        return blend(parts, self._preprocessing), lesson

    def _slots(self, order: Labels) -> Labels:
        """A row of image numbers for each step, which divides evenly among the replicas."""
        steps = np.pad(order, (0, -len(order) % self.size), constant_values=_PADDING).reshape(-1, self.size)
        spare = self._per_replica * self._strategy.num_replicas_in_sync - self.size
        return np.pad(steps, ((0, 0), (0, spare)), constant_values=_PADDING)

    def _stream(self, slots: Labels, read: Callable[[int], Any], specs: list[tf.TensorSpec]) -> Iterator[Any]:
        def example(row: tf.Tensor) -> tuple[tf.Tensor, ...]:
            values = tf.numpy_function(read, [row], [spec.dtype for spec in specs])
            pairs = zip(tf.nest.flatten(values), specs, strict=True)
            return tuple(tf.ensure_shape(value, spec.shape) for value, spec in pairs)

        def for_host(context: tf.distribute.InputContext) -> tf.data.Dataset:
            own = np.split(slots, context.num_input_pipelines, axis=1)[context.input_pipeline_id]
            rows = tf.data.Dataset.from_tensor_slices(own.ravel())
            examples = rows.map(tf.autograph.experimental.do_not_convert(example), tf.data.AUTOTUNE)
            return examples.batch(self._per_replica, drop_remainder=True).prefetch(2)

        stream: Iterator[Any] = iter(self._strategy.distribute_datasets_from_function(for_host))
        return stream
