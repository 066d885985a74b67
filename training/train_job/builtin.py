"""nestling's own training: model selection among the heads, then fine-tuning if the settings ask for it."""

import argparse
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from nestling.core.errors import InputError
from nestling.core.models.selection import SELECTION_FILE, ModelSelection
from nestling.core.settings import resolve
from nestling.core.settings.training import TUNABLE, TrainingSettings
from nestling.serving.images import Floats
from nestling.serving.outputs import PATCHES
from nestling.serving.sessions import cores
from training.backbones.prepared import Embedder
from training.cluster import Cluster
from training.data.channels import Channels
from training.diagnostics.monitor import TrainingMonitor
from training.export.artifact import write_frozen_model
from training.export.quantisation import SAMPLE, quantise_if_alike
from training.heads.linear import LinearHead
from training.heads.probe import LinearProbe
from training.heads.selection import SelectedHeads, keep_heads, select_heads
from training.host import TrainingHost
from training.train_job.inspection import describe_detector, inspect_good_parts


def train(
    host: TrainingHost,
    cluster: Cluster,
    channels: Channels,
    monitor: TrainingMonitor,
    arguments: Sequence[str],
) -> None:
    data, (settings, l2) = channels.data, _with_hyperparameters(channels.plan.settings.training, arguments)
    probe = LinearProbe(data, l2, settings.label_smoothing, cluster)
    kept = keep_heads(data, probe, settings.seed, channels.plan.keep) if channels.plan.keep else None
    selected, curves = kept or select_heads(data, probe, settings.seed, tuple(channels.plan.live_heads))
    selection = _selection(channels, selected)
    # The probe draws the curves even where it is not among the heads.
    selection.strengths = selected.strengths | {"probe": curves.l2 or 0}
    _write_selection(host, selection)
    monitor.tracker.params({"l2": curves.l2, "heads": "+".join(selected.trainers)})
    monitor.history = history = curves.model_copy(update={"mode": settings.mode, "epochs": []})
    # Before fine-tuning, since the other hosts leave when that ends, and fitting the probe needs them.
    final = selected.reweighted(data)
    heads = final.fit(data.all)
    if settings.mode == "finetune":
        # Its export's imports would add seconds to every head's job.
        from training.finetune.job import finetune

        # Fitted without the validation split, which can therefore judge them.
        start = selected.fit(data.train)
        logits = _validation_logits(channels, start)
        history.temperature, history.validation = data.task.calibrate(logits, data.labels[data.validation])
        finetuned = finetune(host, cluster, channels, settings, start, monitor)
    else:
        finetuned = False
        for epoch in curves.epochs:
            epoch.announce()
            monitor.add(epoch)
        weights = b"".join(head.kernel.tobytes() + head.bias.tobytes() for head in heads)
        print(f"{host.name} has weights {cluster.agree('weights', weights)}", flush=True)
    if host.chief and not finetuned:
        lineage = {"l2": history.l2, "heads": list(selected.trainers)}
        if detector := inspect_good_parts(host, channels, monitor):
            selection.detector = describe_detector(detector)
            _write_selection(host, selection)
        held_out, normal = (final.rows, final.ensemble.logits), channels.dataset.normal
        history.temperature, scores = write_frozen_model(
            host.model, channels, heads, *held_out, detector, normal, head=lineage
        )
        if settings.mode == "head":
            history.validation = scores
    # A detector's threshold was set on the float backbone's patches, which quantising would move.
    if host.chief and channels.plan.settings.model.prefer == "speed" and not channels.dataset.normal:
        rows, images = (
            data.stratified_sample(data.validation, SAMPLE) - len(data.train),
            channels.images("validation"),
        )
        selection.quantisation = quantise_if_alike(
            host.model, [images.pixels(row, channels.preprocessing) for row in rows]
        )
        _write_selection(host, selection)


def _selection(channels: Channels, selected: SelectedHeads) -> ModelSelection:
    return ModelSelection(
        backbone=channels.backbone.name,
        size=channels.config.size,
        heads=list(selected.trainers),
        why=selected.why,
        tried=selected.tried,
        images=len(selected.rows),
    )


def _write_selection(host: TrainingHost, selection: ModelSelection) -> None:
    print(selection.summary, flush=True)
    (host.output / SELECTION_FILE).write_text(selection.model_dump_json(indent=2), "utf-8")


def _validation_logits(channels: Channels, heads: Sequence[LinearHead]) -> Floats:
    """Of every validation image, as fine-tuning will be scored. Some may have no patches in the cache."""
    data, inputs = channels.data, [head.input_name for head in heads]
    if PATCHES not in inputs or len(data.patches) == len(data.all):
        return data.logits(heads, data.validation)
    embedder, images = (
        Embedder(channels.backbone_graph.parent, channels.config),
        channels.images("validation"),
    )

    def predict(row: int) -> Floats:
        outputs = embedder.extract(images.pixels(row, images.preprocessing), inputs)
        return np.asarray(sum(head.logits(outputs[head.input_name][None])[0] for head in heads))

    with ThreadPoolExecutor(cores()) as pool:
        return np.array(list(pool.map(predict, range(len(images)))))


def _with_hyperparameters(
    settings: TrainingSettings, arguments: Sequence[str]
) -> tuple[TrainingSettings, float | None]:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--l2", type=float, help="the probe's penalty; with it, no other head is tried")
    parser.add_argument("--model_dir", help="ignored: SageMaker adds it to tuning trials")
    for name in TUNABLE:
        parser.add_argument(f"--{name}", type=float, default=getattr(settings, name))
    options = parser.parse_args(arguments)
    if options.l2 is not None and not 0 <= options.l2 < math.inf:
        raise InputError(f"The hyperparameter l2 must be 0 or more, not {options.l2}.")
    values = settings.model_dump() | {name: getattr(options, name) for name in TUNABLE}
    return resolve({"training": values}, where="hyperparameters").training, options.l2
