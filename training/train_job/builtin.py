"""nestling's own training: model selection among the heads, then any fine-tuning or student."""

import argparse
import math
from collections.abc import Sequence

from nestling.core.errors import InputError
from nestling.core.models.selection import SELECTION_FILE, ModelSelection
from nestling.core.settings import resolve
from nestling.core.settings.training import TUNABLE, TrainingSettings
from training.cluster import Cluster
from training.data.channels import Channels
from training.diagnostics.monitor import TrainingMonitor
from training.export.artifact import write_frozen_model
from training.export.quantisation import SAMPLE, quantise_if_alike
from training.heads.linear import LinearHead
from training.heads.probe import LinearProbe
from training.heads.selection import SelectedHeads, keep_heads, select_heads
from training.host import TrainingHost
from training.train_job.inspection import BY_DETAILS, describe_detector, inspect_details, inspect_good_parts
from training.train_job.network import NetworkTraining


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
    monitor.history = curves.model_copy(update={"mode": settings.mode, "epochs": []})
    # Before fine-tuning, since the other hosts leave when that ends, and fitting the probe needs them.
    final = selected.reweighted(data)
    heads, prefer = final.fit(data.all), channels.plan.settings.model.prefer
    network = NetworkTraining(host, cluster, channels, settings, selected, monitor)
    if settings.mode == "finetune":
        keeps_heads = not network.finetune_backbone()
    else:
        weights = b"".join(head.kernel.tobytes() + head.bias.tobytes() for head in heads)
        print(f"{host.name} has weights {cluster.agree('weights', weights)}", flush=True)
        selection.network = network.teach(heads, final) if prefer == "size" else network.compete()
        keeps_heads = prefer != "size" and (not selection.network or selection.network.kept == "heads")
        for epoch in curves.epochs if keeps_heads else []:
            epoch.announce()
            monitor.add(epoch)
    if not host.chief:
        return
    if keeps_heads:
        _write_heads(host, channels, monitor, selection, heads, final)
    # A detector's threshold was set on the float backbone's patches, which quantising would move.
    if prefer == "speed" and not channels.dataset.normal:
        rows, images = data.stratified_sample(data.validation, SAMPLE), channels.images("validation")
        sample = [images.pixels(row - len(data.train), channels.preprocessing) for row in rows]
        selection.quantisation = quantise_if_alike(host.model, sample)
    if selection.network or selection.detector or selection.quantisation:
        _write_selection(host, selection)


def _write_heads(
    host: TrainingHost,
    channels: Channels,
    monitor: TrainingMonitor,
    selection: ModelSelection,
    heads: Sequence[LinearHead],
    selected: SelectedHeads,
) -> None:
    """Writes the frozen backbone with `heads`, and with any detector, which `selection` is told of."""
    history = monitor.history
    if detector := inspect_good_parts(host, channels, monitor):
        selection.detector = describe_detector(detector)
    elif detector := inspect_details(channels, selection):
        selection.detector = BY_DETAILS
    held_out = selected.rows, selected.ensemble.logits
    lineage = {"l2": history.l2, "heads": selection.heads}
    history.temperature, scores = write_frozen_model(
        host.model, channels, heads, *held_out, detector, channels.dataset.normal, head=lineage
    )
    if channels.plan.settings.training.mode == "head":
        history.validation = scores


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
