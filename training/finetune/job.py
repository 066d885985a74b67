"""Fine-tuning from a trained head, up to the model that it leaves."""

from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from nestling.core.models.backbones import WEIGHTS_FILE
from nestling.core.runs.diagnostics import Finding
from nestling.core.settings.training import TUNABLE, TrainingSettings
from nestling.core.storage.archives import digest
from nestling.serving.images import Preprocessing
from nestling.serving.outputs import EMBEDDING
from training.backbones.export import export_backbone, load_backbone
from training.cluster import Cluster
from training.data.channels import Channels
from training.diagnostics.monitor import TrainingMonitor
from training.export.artifact import write_model
from training.export.graph import attach_heads
from training.export.heatmaps import write_heatmaps
from training.finetune.batches import Batches
from training.finetune.loop import Guidance, TrainingLoop, TrainingState
from training.finetune.steps import DistributedTrainer, TunableClassifier
from training.heads.linear import LinearHead, mean_and_std
from training.host import TrainingHost, deferring_sigterm


def finetune(
    host: TrainingHost,
    cluster: Cluster,
    channels: Channels,
    settings: TrainingSettings,
    heads: Sequence[LinearHead],
    monitor: TrainingMonitor,
) -> bool:
    """Fine-tunes the backbone under `heads`. Returns whether it wrote a model, which must beat them."""
    history, preprocessing, data = monitor.history, channels.preprocessing, channels.data
    history.head, history.kept_epoch = history.validation, 0
    mean, std = mean_and_std(data.read(EMBEDDING, data.train))
    # With the temperature folded in, the heads start as confident as they have reason to be.
    calibrated = {head.input_name: head.scaled(1 / history.temperature) for head in heads}
    zeros = np.zeros((len(mean), data.classes), np.float32)
    probe = calibrated.pop(EMBEDDING, LinearHead(EMBEDDING, zeros, zeros[0]))
    others = list(calibrated.values())

    def build() -> TunableClassifier:
        weights = channels.backbone_graph.with_name(WEIGHTS_FILE)
        backbone = load_backbone(channels.backbone.name, weights, preprocessing.size)
        return TunableClassifier(backbone, settings.unfreeze_blocks, probe, mean, std, others)

    loop = train(host, cluster, channels, settings, monitor, build, preprocessing, Guidance())
    if not host.chief:
        return False
    if epoch := loop.progress.best_epoch:
        print(f"Exporting and calibrating epoch {epoch}", flush=True)
        # A copy outside the cluster, whose other hosts have left.
        network = build()
        network.restore(loop.best)
        graph, tuned = export_backbone(network.backbone, preprocessing), [network.head(), *others]
        attach_heads(graph, tuned)
        lineage = settings.model_dump(include=set(TUNABLE)) | {"kept_epoch": epoch}
        temperature, scores = write_model(
            host.model, channels, graph, preprocessing, head={"l2": history.l2}, finetune=lineage
        )
        assert history.head
        if scores.beats(history.head):
            history.temperature, history.validation, history.kept_epoch = temperature, scores, epoch
            write_heatmaps(host.model, graph, tuned, data)
            return True
    message = "No epoch of fine-tuning beat the head on the validation split, so the model is the head."
    monitor.note(Finding(rule="head_kept", message=message))
    return False


def train(
    host: TrainingHost,
    cluster: Cluster,
    channels: Channels,
    settings: TrainingSettings,
    monitor: TrainingMonitor,
    build: Callable[[], TunableClassifier],
    preprocessing: Preprocessing,
    guidance: Guidance,
) -> TrainingLoop:
    """Runs the loop on every host, from any checkpoint. `monitor.history.head` has the scores to beat."""
    half_precision = bool(tf.config.list_physical_devices("GPU"))
    if half_precision:
        # It rewrites the graph, and keeps reductions and softmax in float32, as it does every variable.
        tf.config.optimizer.set_experimental_options({"auto_mixed_precision": True})
    strategy = cluster.strategy
    with strategy.scope():
        network = build()
    batches = Batches(strategy, channels.images("train"), settings, preprocessing, guidance.teacher)
    validation = Batches(strategy, channels.images("validation"), settings, preprocessing)
    trainer = DistributedTrainer(strategy, network, settings, batches, half_precision)
    shapes = [preprocessing.size, *(tuple(variable.shape) for variable in network.tuned())]
    # Tuning trials may share a folder, and none may resume another's training.
    key = digest(
        channels.dataset.digest, settings.model_dump(mode="json"), monitor.history.l2, shapes, batches.count
    )
    checkpoint = host.checkpoints / f"{key}.npz"
    assert monitor.history.head
    progress = TrainingState(best=monitor.history.head)
    loop = TrainingLoop(
        host, settings, network, trainer, batches, validation, monitor, checkpoint, progress, guidance
    )
    loop.resume()
    cluster.agree("checkpoint", f"{key} {loop.epoch} {loop.progress.tally.steps}".encode())
    with deferring_sigterm() as stop:
        loop.run(stop)
    weights = b"".join(array.tobytes() for array in network.snapshot())
    print(f"{host.name} has weights {cluster.agree('weights', weights)}", flush=True)
    return loop
