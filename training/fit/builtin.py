"""nestling's own training: the choice of heads, and then fine-tuning if the settings ask for it."""

import argparse
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tensorflow as tf

from nestling.core.errors import InputError, NestlingError
from nestling.core.models.selection import SELECTION_FILE, Choice
from nestling.core.settings import resolve
from nestling.core.settings.training import TUNABLE, Training
from nestling.serving.images import Floats
from nestling.serving.sessions import cores
from training.backbones.network import Loader
from training.backbones.prepared import Embedder
from training.export.artifact import write_parts
from training.fit.channels import Channels
from training.fit.cluster import Cluster
from training.fit.host import Host
from training.fit.record import Record
from training.heads.model import Model, choose_model
from training.heads.reading import read_data
from training.heads.selection import Chosen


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
    model = choose_model(read_data(channels), settings, l2, tuple(channels.plan.live_heads), cluster)
    choice = _write_choice(host, channels, model.chosen)
    record.tracker.params({"l2": model.history.l2, "heads": "+".join(choice.heads)})
    record.history = history = model.history.model_copy(update={"mode": settings.mode, "epochs": []})
    if settings.mode == "finetune":
        # Its export's imports would add seconds to every head's job.
        from training.finetune.job import finetune_parts

        rows = model.data.validation
        logits = _validation_logits(channels, model)
        history.temperature, history.validation = channels.task.calibrate(logits, model.data.labels[rows])
        # The other hosts leave when fine-tuning ends, and fitting the probe needs them.
        parts, held = model.on_both()
        if finetune_parts(host, cluster, channels, settings, model.on_train, record, load):
            return
    else:
        for epoch in model.history.epochs:
            record.announce(epoch)
            record.add(epoch)
        parts, held = model.on_both()
        weights = b"".join(part.kernel.tobytes() + part.bias.tobytes() for part in parts)
        print(f"{host.name} has weights {cluster.agree('weights', weights)}", flush=True)
    if host.chief:
        lineage = {"l2": history.l2, "heads": choice.heads}
        history.temperature, scores = write_parts(host.model, channels, model.data, parts, held, **lineage)
        if settings.mode == "head":
            history.validation = scores


def _write_choice(host: Host, channels: Channels, chosen: Chosen) -> Choice:
    choice = Choice(
        backbone=channels.backbone.name,
        size=channels.recipe.size,
        heads=list(chosen.candidates),
        why=chosen.why,
        tried=chosen.tried,
        images=len(chosen.rows),
    )
    print(choice.summary, flush=True)
    (host.output / SELECTION_FILE).write_text(choice.model_dump_json(indent=2), "utf-8")
    return choice


def _validation_logits(channels: Channels, model: Model) -> Floats:
    """Of every validation image, as fine-tuning will be scored. Some may have no patches in the cache."""
    data, parts = model.data, model.on_train
    if "patches" not in model.chosen.candidates or len(model.chosen.rows) == len(data.all):
        return data.logits(parts, data.validation)
    embedder, images = (
        Embedder(channels.backbone_graph.parent, channels.recipe),
        channels.images("validation"),
    )

    def answer(row: int) -> Floats:
        outputs = embedder.look(images.pixels(row, images.preprocessing), [part.reads for part in parts])
        return np.asarray(sum(part.logits(outputs[part.reads][None])[0] for part in parts))

    with ThreadPoolExecutor(cores()) as pool:
        return np.array(list(pool.map(answer, range(len(images)))))


def _with_hyperparameters(settings: Training, arguments: Sequence[str]) -> tuple[Training, float | None]:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument(
        "--l2", type=float, help="the probe's regularisation; with it, no other head is tried"
    )
    parser.add_argument("--model_dir", help="ignored: SageMaker adds it to tuning trials")
    for name in TUNABLE:
        parser.add_argument(f"--{name}", type=float, default=getattr(settings, name))
    options = parser.parse_args(arguments)
    if options.l2 is not None and not 0 <= options.l2 < math.inf:
        raise InputError(f"The hyperparameter l2 must be 0 or more, not {options.l2}.")
    values = settings.model_dump() | {name: getattr(options, name) for name in TUNABLE}
    return resolve({"training": values}, where="hyperparameters").training, options.l2
