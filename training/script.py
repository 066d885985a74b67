"""Help for a user's own training script: the images, the pretrained backbone, and a way to hand in a model.

docs/training.md describes it.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from nestling.core.dataset.splits import SplitName
from nestling.core.errors import InputError
from nestling.core.models.backbones import SIZE, WEIGHTS_FILE, backbone_named
from nestling.serving.images import Floats, Pixels, normalise
from training.backbones.export import export, load_backbone
from training.data.channels import Channels, ImageReader
from training.diagnostics.history import epoch_line
from training.export.artifact import write_model
from training.finetune.views import augment
from training.host import TrainingHost

_KERAS_NAMES = {
    "loss": "train:loss",
    "accuracy": "train:accuracy",
    "val_loss": "validation:loss",
    "val_accuracy": "validation:accuracy",
    "gradient_norm": "gradient_norm",
}
# One image's logits could all lie between 0 and 1 by chance.
_SAMPLE = 16


class Job:
    """Images come as float32 of shape (size, size, 3), standardised as the endpoint will standardise them.

    A label is in the form that Keras' loss for `task` takes, such as a class's number.
    """

    def __init__(self, size: int = SIZE) -> None:
        self._host, self._channels = TrainingHost.from_environment(), Channels.from_environment()
        self._preprocessing = replace(self._channels.preprocessing, size=size)
        self.shape = (size, size, 3)
        self.task = self._channels.dataset.task
        self.classes = self._channels.dataset.classes
        self.counts = self._channels.dataset.splits
        self.seed = self._channels.plan.settings.training.seed
        self.chief = self._host.chief
        self.checkpoints, self.tensorboard = self._host.checkpoints, self._host.tensorboard

    def dataset(
        self,
        split: SplitName,
        batch_size: int,
        augmentations: Collection[str] = (),
        shard: tuple[int, int] = (0, 1),
    ) -> tf.data.Dataset:
        """Streams batches of images and labels. Each epoch shuffles the train split, and augments, anew.

        `shard` is this host's index and the number of hosts.
        """
        images, preprocessing = self._images(split), self._preprocessing
        labels = images.labels.astype(images.task.keras_labels)

        def read(row: int, seed: int) -> Floats:
            image = images.image(row, preprocessing.size)
            return self._standardise(
                augment(image, augmentations, preprocessing, np.random.default_rng(seed))
            )

        @tf.autograph.experimental.do_not_convert
        def example(row: tf.Tensor, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            image = tf.ensure_shape(tf.numpy_function(read, [row, seed], tf.float32), self.shape)
            return image, tf.gather(labels, row)

        rows = tf.data.Dataset.range(shard[0], len(images), shard[1])
        if split == "train":
            rows = rows.shuffle(len(images), self.seed)
        seeds = tf.data.Dataset.random(self.seed + shard[0], rerandomize_each_iteration=True)
        examples = tf.data.Dataset.zip(rows, seeds).map(example, tf.data.AUTOTUNE)
        return examples.batch(batch_size).prefetch(2)

    def arrays(self, split: SplitName) -> tuple[Floats, NDArray[Any]]:
        """The whole split in memory, at 12 bytes a pixel."""
        images = self._images(split)
        pixels = np.stack([images.pixels(row, self._preprocessing) for row in range(len(images))])
        return self._standardise(pixels), images.labels.astype(images.task.keras_labels)

    def backbone(self, unfreeze_blocks: int = 0) -> keras.Model:
        """The run's pretrained `model.backbone`, from images to embeddings."""
        name, size = self._channels.backbone.name, self._preprocessing.size
        if size % (patch := backbone_named(name).patch):
            raise InputError(
                f"{name} needs a size that is a multiple of {patch}, such as {8 * patch}, not {size}."
            )
        backbone = load_backbone(name, self._channels.backbone_graph.with_name(WEIGHTS_FILE), size)
        if unfreeze_blocks:
            backbone.unfreeze(unfreeze_blocks)
        image = keras.Input(self.shape)
        return keras.Model(image, backbone(keras.ops.transpose(image, (0, 3, 1, 2))), name="backbone")

    def report(self, epoch: int, logs: Mapping[str, Any]) -> None:
        """Prints an epoch's line, for plots and rules, from `loss`, `val_loss` and Keras' other names."""
        metrics = {name: float(logs[key]) for key, name in _KERAS_NAMES.items() if key in logs}
        # On a line of its own, even after a progress bar.
        print(f"\n{epoch_line(epoch, metrics)}", flush=True)

    def callback(self) -> keras.callbacks.Callback:
        """Calls `report` from `model.fit`."""
        return keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: self.report(epoch + 1, logs))

    def save(self, model: keras.Model, embedding: keras.Model | None = None) -> None:
        """Exports and calibrates a model from images to logits. Every host may call it; the chief writes.

        `embedding` is a model from the same images to vectors, by which the endpoint marks unknown images.
        """
        if not self.chief:
            return
        self._check_logits(np.asarray(model(self._sample())))
        image = keras.Input((3, *self.shape[:2]))
        channels_last = keras.ops.transpose(image, (0, 2, 3, 1))
        outputs = {"logits": model} | ({"embedding": embedding} if embedding else {})
        whole = keras.Model(image, [part(channels_last) for part in outputs.values()])
        graph = export(whole, self._preprocessing, list(outputs))
        write_model(self._host.model, self._channels, graph, self._preprocessing)

    def _check_logits(self, outputs: Floats) -> None:
        if outputs.shape[1:] != (len(self.classes),):
            raise InputError(
                f"The model gives shape {outputs.shape[1:]} for an image, and there are {len(self.classes)} "
                "classes. End it with Dense(len(job.classes))."
            )
        if (task := self._channels.data.task).are_probabilities(outputs):
            raise InputError(
                f"The model gives probabilities. Remove its {task.activation}, and use from_logits=True."
            )

    def _sample(self) -> Floats:
        images = self._images("validation")
        rows = range(min(len(images), _SAMPLE))
        return self._standardise(np.stack([images.pixels(row, self._preprocessing) for row in rows]))

    def _standardise(self, pixels: Pixels) -> Floats:
        return np.ascontiguousarray(np.moveaxis(normalise(pixels, self._preprocessing), -3, -1))

    def _images(self, split: SplitName) -> ImageReader:
        if split not in ("train", "validation"):
            raise InputError(f"A script can read the train and validation splits, not {split!r}.")
        return self._channels.images(split)
