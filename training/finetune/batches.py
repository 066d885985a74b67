"""The input pipeline: streams augmented batches to every replica, each reading only its own part.

An image's augmentation and dropout depend only on the seed, the epoch and the image. So a resumed job, or
one with more hosts, takes the very steps that one uninterrupted host would.
"""

import math
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image, ImageEnhance

from nestling.core.settings.training import TrainingSettings
from nestling.serving.images import Floats, Pixels, Preprocessing, normalise, resize
from training.data.channels import ImageReader
from training.tasks.task import Labels

# Mild, since a crop can lose a defect at the edge, and colour can be what tells two classes apart.
_MIN_AREA = 0.7
_MAX_STRETCH = 1.15
_COLOUR_CHANGE = 0.15


def augment(
    image: Image.Image, kinds: Collection[str], preprocessing: Preprocessing, rng: np.random.Generator
) -> Pixels:
    """Data augmentation: random changes to one image that leave its class the same."""
    if "crop" in kinds:
        image = _crop(image, rng)
    if "flip" in kinds and rng.random() < 0.5:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    if "turn" in kinds:
        image = image.rotate(90 * int(rng.integers(4)), expand=True)
    if "colour" in kinds:
        for kind in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
            image = kind(image).enhance(1 + rng.uniform(-_COLOUR_CHANGE, _COLOUR_CHANGE))
    return resize(image, preprocessing)


def _crop(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    side = math.sqrt(rng.uniform(_MIN_AREA, 1))
    stretch = _MAX_STRETCH ** rng.uniform(-0.5, 0.5)
    width = min(math.ceil(image.width * side * stretch), image.width)
    height = min(math.ceil(image.height * side / stretch), image.height)
    left, top = int(rng.integers(image.width - width + 1)), int(rng.integers(image.height - height + 1))
    return image.crop((left, top, left + width, top + height))


# Fills a batch out, so that every replica always has work of one shape. It has no weight.
_PADDING = -1


class Batches:
    def __init__(
        self, strategy: tf.distribute.Strategy, images: ImageReader, settings: TrainingSettings
    ) -> None:
        self._strategy, self.images, self._settings = strategy, images, settings
        self._preprocessing = images.preprocessing
        self._shape = (3, self._preprocessing.size, self._preprocessing.size)
        self.size = min(settings.batch_size, len(images))
        self.count = math.ceil(len(images) / self.size)
        self._per_replica = math.ceil(self.size / strategy.num_replicas_in_sync)

    def shuffled(self, epoch: int, skip: int, width: int) -> Iterator[Any]:
        """Augmented images, their labels and weights, and dropout for an embedding of `width`."""
        settings, labels = self._settings, self.images.labels
        weights = (self.images.task.sample_weights(labels) * len(labels)).astype(np.float32)

        def read(row: int) -> tuple[Any, ...]:
            # Padding repeats a real image, since a blank one could give activations that are not finite.
            index, weight = (0, np.float32(0)) if row == _PADDING else (row, weights[row])
            rng = np.random.default_rng([settings.seed, epoch, index + 1])
            image = self.images.image(index, self._preprocessing.size)
            pixels = augment(image, settings.augment, self._preprocessing, rng)
            dropout = (rng.random(width) >= settings.dropout) / (1 - settings.dropout)
            return normalise(pixels, self._preprocessing), labels[index], weight, dropout.astype(np.float32)

        order = np.random.default_rng([settings.seed, epoch]).permutation(len(labels))
        specs = [
            tf.TensorSpec(self._shape),
            tf.TensorSpec(labels.shape[1:], labels.dtype),
            tf.TensorSpec(()),
            tf.TensorSpec((width,)),
        ]
        return self._stream(self._slots(order)[skip:], read, specs)

    def in_order(self) -> Iterator[Any]:
        def read(row: int) -> tuple[Floats]:
            return (normalise(self.images.pixels(max(row, 0), self._preprocessing), self._preprocessing),)

        return self._stream(self._slots(np.arange(len(self.images))), read, [tf.TensorSpec(self._shape)])

    def without_padding(self, outputs: Floats) -> Floats:
        """From a row for each slot of `in_order` to a row for each image."""
        return np.asarray(outputs[self._slots(np.arange(len(self.images))).ravel() != _PADDING])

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
