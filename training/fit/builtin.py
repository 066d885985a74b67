"""nestling's own training: the head, and then fine-tuning if the settings ask for it."""

import argparse
import math
from collections.abc import Sequence

import tensorflow as tf

from nestling.core.errors import InputError, NestlingError
from nestling.core.settings import resolve
from nestling.core.settings.training import TUNABLE, Training
from training.backbones.network import Loader
from training.fit.artifact import write_head
from training.fit.channels import Channels
from training.fit.cluster import Cluster
from training.fit.host import Host
from training.fit.record import Record
from training.fit.search import train_head


def train(
    host: Host, channels: Channels, record: Record, arguments: Sequence[str], load: Loader | None
) -> None:
    cluster = Cluster.join()
    try:
        _train(host, cluster, channels, record, arguments, load)
    except tf.errors.ResourceExhaustedError as error:
        raise NestlingError(
            "Training ran out of memory. Lower training.batch_size or unfreeze_blocks."
        ) from error
    except (tf.errors.UnavailableError, tf.errors.AbortedError) as error:
        raise NestlingError(
            f"Another host was lost. `nestling retry` goes on. {error.message:.300}"
        ) from error


def _train(
    host: Host,
    cluster: Cluster,
    channels: Channels,
    record: Record,
    arguments: Sequence[str],
    load: Loader | None,
) -> None:
    settings, l2 = _with_hyperparameters(channels.plan.settings.training, arguments)
    classes = len(channels.dataset.classes)
    head, history = train_head(
        channels.train, channels.validation, classes, l2, settings.label_smoothing, cluster
    )
    record.tracker.params({"l2": history.l2})
    record.history = history.model_copy(update={"mode": settings.mode, "epochs": []})
    tuned = False
    if settings.mode == "finetune":
        # Its export's imports would add seconds to every head's job.
        from training.finetune.job import finetune

        tuned = finetune(host, cluster, channels, settings, head, record, load)
    else:
        for epoch in history.epochs:
            record.announce(epoch)
            record.add(epoch)
        weights = head.kernel.tobytes() + head.bias.tobytes()
        print(f"{host.name} has weights {cluster.agree('weights', weights)}", flush=True)
    if host.chief and not tuned:
        write_head(host.model, channels, head, history)


def _with_hyperparameters(settings: Training, arguments: Sequence[str]) -> tuple[Training, float | None]:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--l2", type=float, help="the head's regularisation; unset, validation chooses it")
    parser.add_argument("--model_dir", help="ignored: SageMaker adds it to tuning trials")
    for name in TUNABLE:
        parser.add_argument(f"--{name}", type=float, default=getattr(settings, name))
    options = parser.parse_args(arguments)
    if options.l2 is not None and not 0 <= options.l2 < math.inf:
        raise InputError(f"The hyperparameter l2 must be 0 or more, not {options.l2}.")
    values = settings.model_dump() | {name: getattr(options, name) for name in TUNABLE}
    return resolve({"training": values}, where="hyperparameters").training, options.l2
