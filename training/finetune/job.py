"""Fine-tuning from a trained head, up to the model that it leaves."""

from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from nestling.core.runs.diagnostics import Finding
from nestling.core.settings.training import TUNABLE, Training
from nestling.core.storage.archives import digest
from nestling.serving.outputs import EMBEDDING
from training.backbones.export import export_backbone, load_backbone
from training.backbones.network import Loader
from training.backbones.weights import WEIGHTS_FILE
from training.data.examples import standardisation
from training.export.artifact import write_heatmaps, write_model
from training.export.graph import graft_parts
from training.finetune.batches import Batches
from training.finetune.checkpoints import Progress
from training.finetune.loop import Loop
from training.finetune.network import Network
from training.finetune.steps import Stepper
from training.fit.channels import Channels
from training.fit.cluster import Cluster
from training.fit.host import Host, heeding_notice
from training.fit.record import Record
from training.heads.linear import Part
from training.heads.reading import read_data
from training.heads.trainer import Head


def finetune(
    host: Host,
    cluster: Cluster,
    channels: Channels,
    settings: Training,
    head: Head,
    record: Record,
    load: Loader | None,
) -> bool:
    """From a lone probe."""
    parts = [Part(EMBEDDING, head.kernel, head.bias)]
    return finetune_parts(host, cluster, channels, settings, parts, record, load)


def finetune_parts(
    host: Host,
    cluster: Cluster,
    channels: Channels,
    settings: Training,
    parts: Sequence[Part],
    record: Record,
    load: Loader | None,
) -> bool:
    """Returns whether it left a model. It leaves none that is worse on validation than these heads."""
    history, preprocessing = record.history, channels.preprocessing
    history.head, history.kept_epoch = history.validation, 0
    centre, spread = standardisation(channels.train.embeddings)
    # At their calibrated sharpness, the heads start as sure as they have reason to be.
    cooled = {part.reads: part.times(1 / history.temperature) for part in parts}
    zeros = np.zeros((len(centre), len(channels.dataset.classes)), np.float32)
    probe = cooled.pop(EMBEDDING, Part(EMBEDDING, zeros, zeros[0]))
    others = list(cooled.values())

    def build() -> Network:
        weights = channels.backbone_graph.with_name(WEIGHTS_FILE)
        backbone = (load or load_backbone)(channels.backbone.name, weights, preprocessing.size)
        head = Head(probe.kernel, probe.bias)
        return Network(backbone, settings.unfreeze_blocks, head, centre, spread, others)

    loop = _train(host, cluster, channels, settings, record, build)
    if not host.chief:
        return False
    if epoch := loop.progress.best_epoch:
        print(f"Exporting and calibrating epoch {epoch}", flush=True)
        # A copy outside the cluster, whose other hosts have left.
        network = build()
        network.restore(loop.best)
        graph, tuned = export_backbone(network.backbone, preprocessing), network.head()
        kept = [Part(EMBEDDING, tuned.kernel, tuned.bias), *others]
        graft_parts(graph, kept)
        recipe = settings.model_dump(include=set(TUNABLE)) | {"kept_epoch": epoch}
        temperature, scores = write_model(
            host.model, channels, graph, preprocessing, head={"l2": history.l2}, finetune=recipe
        )
        assert history.head
        if scores.beats(history.head):
            history.temperature, history.validation, history.kept_epoch = temperature, scores, epoch
            write_heatmaps(host.model, graph, kept, read_data(channels))
            return True
    message = "No epoch of fine-tuning beat the head on the validation split, so the model is the head."
    record.note(Finding(rule="head_kept", message=message))
    return False


def _train(
    host: Host,
    cluster: Cluster,
    channels: Channels,
    settings: Training,
    record: Record,
    build: Callable[[], Network],
) -> Loop:
    half_precision = bool(tf.config.list_physical_devices("GPU"))
    if half_precision:
        # It rewrites the graph, and keeps reductions and softmax in float32, as it does every variable.
        tf.config.optimizer.set_experimental_options({"auto_mixed_precision": True})
    strategy = cluster.strategy
    with strategy.scope():
        network = build()
    train = Batches(strategy, channels.images("train"), settings)
    validation = Batches(strategy, channels.images("validation"), settings)
    stepper = Stepper(strategy, network, settings, train, half_precision)
    # Tuning trials may share a folder, and none may resume another's training.
    recipe = digest(channels.dataset.digest, settings.model_dump(mode="json"), record.history.l2)
    checkpoint = host.checkpoints / f"{recipe}.npz"
    assert record.history.head
    progress = Progress(best=record.history.head)
    loop = Loop(host, settings, network, stepper, train, validation, record, checkpoint, progress)
    loop.resume()
    cluster.agree("checkpoint", f"{loop.epoch} {loop.progress.tally.steps}".encode())
    with heeding_notice() as notice:
        loop.run(notice)
    weights = b"".join(array.tobytes() for array in network.snapshot())
    print(f"{host.name} has weights {cluster.agree('weights', weights)}", flush=True)
    return loop
