"""A small network trained from scratch in a custom loop, on one host or on several.

nestling run IMAGES -p NAME --set training.source_dir=examples/custom_loop --set training.entry_point=train.py
"""

import argparse
import math
import os

import keras
import tensorflow as tf

from training.script import Job

parser = argparse.ArgumentParser()
parser.add_argument("--size", type=int, default=48)
parser.add_argument("--epochs", type=int, default=30)
parser.add_argument("--batch_size", type=int, default=8, help="for each replica")
parser.add_argument("--learning_rate", type=float, default=3e-3)
options, _ = parser.parse_known_args()

# SageMaker sets TF_CONFIG when training.instances is above 1.
several = "TF_CONFIG" in os.environ
strategy = tf.distribute.MultiWorkerMirroredStrategy() if several else tf.distribute.get_strategy()
job = Job(options.size)
keras.utils.set_random_seed(job.seed)
images_in_a_step = options.batch_size * strategy.num_replicas_in_sync
steps = math.ceil(job.counts["train"] / images_in_a_step)


def build() -> keras.Model:
    layers = [keras.layers.Conv2D(width, 3, 2, "same", activation="relu") for width in (16, 32, 64)]
    ending = [keras.layers.GlobalMaxPooling2D(), keras.layers.Dense(len(job.classes))]
    return keras.Sequential([keras.Input(job.shape), *layers, *ending])


with strategy.scope():
    model = build()
    schedule = keras.optimizers.schedules.CosineDecay(options.learning_rate, options.epochs * steps)
    optimizer = keras.optimizers.Adam(schedule)
    optimizer.build(model.trainable_weights)


def for_host(context: tf.distribute.InputContext) -> tf.data.Dataset:
    """Endless and evenly batched, so that no host runs out of images before the others."""
    shard = (context.input_pipeline_id, context.num_input_pipelines)
    dataset = job.dataset("train", options.batch_size, augmentations=["flip", "crop"], shard=shard)
    return dataset.repeat().rebatch(options.batch_size, drop_remainder=True)


def totals(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    if job.task == "multi-label":
        losses = tf.reduce_sum(tf.nn.sigmoid_cross_entropy_with_logits(labels, logits), axis=1)
        right = tf.reduce_all((logits > 0) == (labels > 0), axis=1)
    else:
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
        right = tf.argmax(logits, axis=1) == labels
    return tf.reduce_sum([losses, tf.cast(right, tf.float32)], axis=1)


def replica_step(images: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    with tf.GradientTape() as tape:
        means = totals(model(images, training=True), labels) / images_in_a_step
        loss = means[0]
    gradients = tape.gradient(loss, model.trainable_weights)
    optimizer.apply(gradients)
    return tf.concat([means, [tf.linalg.global_norm(gradients)]], axis=0)


@tf.function
def step(batch: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
    return strategy.reduce("SUM", strategy.run(replica_step, batch), axis=None)


batches = iter(strategy.distribute_datasets_from_function(for_host))
validation = job.dataset("validation", 64)
# A copy outside the strategy, which each host can run without waiting for the others.
local = build()
for epoch in range(1, options.epochs + 1):
    loss, accuracy, norm = sum(step(next(batches)) for _ in range(steps)) / steps
    local.set_weights(model.get_weights())
    val_loss, val_accuracy = sum(totals(local(x), y) for x, y in validation) / job.counts["validation"]
    logs = {"loss": loss, "accuracy": accuracy, "val_loss": val_loss, "val_accuracy": val_accuracy}
    job.report(epoch, logs | {"gradient_norm": norm})
job.save(local)
