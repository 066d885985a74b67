"""What a GPU host would use, tried on the CPU: loss scaling, and several replicas in one process."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

from nestling.core.settings.training import TrainingSettings
from tests.train_job.tiny import WIDTH, port
from training.data.channels import ImageReader
from training.finetune.batches import Batches
from training.finetune.steps import DistributedTrainer, TunableClassifier
from training.heads.linear import LinearHead


def one_step(channels, strategy=None, half_precision=False, gain=1.0):
    strategy, settings = (
        strategy or tf.distribute.get_strategy(),
        TrainingSettings(batch_size=15, learning_rate=0.01),
    )
    head = LinearHead("embedding", np.eye(WIDTH, 2, dtype=np.float32), np.zeros(2, np.float32))
    with strategy.scope():
        backbone = port(None, 224, gain)
        network = TunableClassifier(
            backbone, 1, head, np.zeros(WIDTH, np.float32), np.ones(WIDTH, np.float32)
        )
    batches = Batches(
        strategy, ImageReader(channels / "dataset", channels / "pixels", "validation"), settings
    )
    trainer = DistributedTrainer(strategy, network, settings, batches, half_precision)
    step = trainer.train(next(batches.shuffled(1, 0, WIDTH)), stopping=False)
    return step, trainer.loss_scale, trainer.predict(batches)


def on_two_devices(channels):
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    return one_step(channels, tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]), half_precision=True)


def test_loss_scaling_changes_nothing_until_it_overflows_and_then_backs_off(channels):
    plain, _, logits = one_step(channels)
    scaled, scale, scaled_logits = one_step(channels, half_precision=True)
    assert scaled.norms == pytest.approx(plain.norms)
    assert scaled_logits == pytest.approx(logits)
    _, lowered, after_overflow = one_step(channels, half_precision=True, gain=1e38)
    assert lowered == scale / 2
    assert np.isfinite(after_overflow).all()


@pytest.mark.long
def test_two_devices_on_one_host_take_the_same_step_as_one(channels):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        step, _, logits = fresh.submit(on_two_devices, channels).result()
    alone, _, expected = one_step(channels)
    assert (step.loss, step.correct) == pytest.approx((alone.loss, alone.correct), rel=1e-5)
    assert logits == pytest.approx(expected, abs=1e-4)
