"""Trains a student: MobileNetV3, fine-tuned on the labels and on what a teacher says."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from nestling.core.models.backbones import SIZE, STUDENT, BackboneConfig
from nestling.core.models.students import CHOSEN_SETTINGS, student_epochs
from nestling.core.settings.training import TUNABLE, Augmentation, TrainingSettings
from nestling.core.wording import counted
from nestling.serving.card import Card
from nestling.serving.engines import ORIGINAL_FILE
from nestling.serving.heatmaps import Heatmaps
from nestling.serving.images import Preprocessing
from nestling.serving.outputs import EMBEDDING, PATCHES
from training.backbones.export import export_backbone, load_backbone
from training.backbones.mobilenet import load_exported
from training.backbones.network import Backbone
from training.backbones.prepared import preprocessing_for
from training.cluster import Cluster
from training.data.channels import Channels
from training.diagnostics.history import TrainingHistory
from training.diagnostics.monitor import TrainingMonitor
from training.export.graph import attach_heads
from training.export.heatmaps import of_pooled_heads
from training.finetune.batches import STRIDE
from training.finetune.job import train
from training.finetune.loop import Guidance
from training.finetune.recipe import MILD, Embedder, choose_augmentations, choose_size
from training.finetune.steps import TunableClassifier
from training.finetune.teacher import DistillationLoss, Images, Lesson, Teacher
from training.finetune.views import View
from training.heads.data import FeatureSet
from training.heads.linear import LinearHead, mean_and_std
from training.host import TrainingHost

# From the largest, at which the student is still 15 times as fast as the default model.
SIZES = (SIZE, 160, 128)
# Every block learns. Freezing the first six saves a third of the time, and cost accuracy.
BLOCKS, LEARNING_RATE = 16, 3e-4
_SAMPLE = 256


@dataclass(frozen=True)
class Student:
    graph: onnx.ModelProto
    """From `image` to `logits`, `embedding` and `patches`. Its kernels have values that float16 holds."""
    preprocessing: Preprocessing
    heatmaps: Heatmaps
    about: dict[str, Any]
    """For the lineage."""
    why: str


def train_student(
    host: TrainingHost,
    cluster: Cluster,
    channels: Channels,
    settings: TrainingSettings,
    monitor: TrainingMonitor,
    teacher: Sequence[LinearHead] | None,
    *,
    weights: Path,
    unlabelled: Images | None = None,
    start: Path | None = None,
    size: int | None = None,
) -> Student | None:
    """Every host calls it, and the chief gets the student. No weight is fitted on the validation split.

    `teacher` has heads that were fitted on the train split alone. `weights` is the pretrained file, and
    `start` the folder of an earlier student to go on from.
    """
    data, history = channels.data, monitor.history
    size = size or (Card.read(start).preprocessing.size if start else None)

    def backbone() -> Backbone:
        network = load_backbone(STUDENT, weights, SIZE)
        network.taps, network.gives = network.taps[-1:], (EMBEDDING, PATCHES)
        if start:
            load_exported(network, onnx.load(start / ORIGINAL_FILE).graph)
        return network

    embedder, base = Embedder(backbone(), channels), preprocessing_for(BackboneConfig(backbone=STUDENT))
    probe = choose_size(embedder, data, base, [size] if size else SIZES)
    print(f"A probe on the untrained student saves {probe.gain:.0%} of the loss of guessing", flush=True)
    preprocessing, taught = probe.preprocessing, None
    # A tuning trial's values come as hyperparameters, which the plan does not know of.
    unset = CHOSEN_SETTINGS.difference(channels.plan.stated, settings.model_dump(exclude_defaults=True))
    own = _own_settings(settings, len(data.train) + len(unlabelled or ()), bool(start))
    if choosing := "augment" in unset:
        own["augment"] = choose_augmentations(embedder, probe, MILD)
    settings = settings.model_copy(update={name: own[name] for name in unset})
    logits = probe.head.logits(embedder.run(data.validation, preprocessing))
    history.head = data.task.calibrate(logits, data.labels[data.validation])[1]
    if teacher:
        taught = Teacher(channels, teacher, unlabelled)
        rows = data.with_patches(data.train)
        rows = data.stratified_sample(rows if len(rows) else data.train, _SAMPLE)
        lessons = (taught.lesson(row, View(), preprocessing.size // STRIDE) for row in rows.tolist())
        examples = (
            embedder.run(rows, preprocessing, output=PATCHES),
            Lesson(*map(np.array, zip(*lessons, strict=True))),
        )

    def build(learning: bool = True) -> TunableClassifier:
        loss = DistillationLoss(data.task.activation, *examples) if taught and learning else None
        statistics = mean_and_std(probe.sample.vectors[EMBEDDING][0])
        return TunableClassifier(
            backbone(), settings.unfreeze_blocks, probe.head, *statistics, distillation=loss
        )

    def reconsider(network: TunableClassifier) -> list[Augmentation]:
        trained = Embedder(network.backbone, channels)
        return choose_augmentations(trained, probe.with_head(trained, network.head()))

    # By loss alone, as accuracy on a few hundred images would hold on to an early epoch's luck.
    guidance = Guidance(taught, lambda new, best: new.loss < best.loss, reconsider if choosing else None)
    loop = train(host, cluster, channels, settings, monitor, build, preprocessing, guidance)
    if loop.progress.augment is not None:
        settings = settings.model_copy(update={"augment": loop.progress.augment})
    history.kept_epoch = epoch = kept_epoch(history, loop.progress.best_epoch, settings.epochs)
    if not host.chief:
        return None
    # A copy outside the cluster, whose other hosts have left.
    network = build(learning=False)
    tuned = loop.best if epoch == loop.progress.best_epoch else loop.network.snapshot()
    network.restore(tuned[: len(network.tuned())])
    graph, head = export_backbone(network.backbone, preprocessing), network.head()
    attach_heads(graph, [head])
    _round_to_float16(graph.graph)

    rows = data.stratified_sample(data.train, _SAMPLE)
    embeddings = Embedder(network.backbone, channels).run(rows, preprocessing)
    sample = FeatureSet(
        data.task, data.classes, data.labels[rows], rows, {EMBEDDING: (embeddings, embeddings[:0])}, {}
    )
    heatmaps = of_pooled_heads({EMBEDDING: head}, {PATCHES: len(head.kernel)}, sample)
    about = settings.model_dump(include={*TUNABLE, "augment"})
    about |= {"size": preprocessing.size, "kept_epoch": epoch, "heed": round(loop.heed, 2)}
    return Student(graph, preprocessing, heatmaps, about, _why(settings, preprocessing.size, loop.heed))


def kept_epoch(history: TrainingHistory, least_loss: int, epochs: int) -> int:
    """The epoch of least validation loss. Where that is 0, the last one, unless it is less accurate too.

    Epoch 0 is the probe, whose strength and input size were chosen by this very loss, which flatters it.
    """
    if least_loss or len(history.epochs) < epochs:
        return least_loss
    probe, last = history.head, history.epochs[-1].validation
    assert probe
    assert last
    return epochs if (last.balanced_accuracy or 0) >= probe.balanced_accuracy else 0


def _own_settings(settings: TrainingSettings, images: int, warm: bool) -> dict[str, Any]:
    """A student's values for the settings whose defaults suit a large backbone's last blocks."""
    epochs = student_epochs(images) // (2 if warm else 1)
    # Most of the gain comes as the learning rate falls, so a pause in it is no reason to stop.
    patience = max(epochs, settings.epochs)
    return {"epochs": epochs, "patience": patience, "unfreeze_blocks": BLOCKS, "learning_rate": LEARNING_RATE}


def _round_to_float16(graph: onnx.GraphProto) -> None:
    """So that a device's file can hold the kernels in half the space, and answer as was judged."""
    for tensor in graph.initializer:
        if len(tensor.dims) > 1:
            values, most = numpy_helper.to_array(tensor), np.finfo(np.float16).max
            rounded = values.clip(-most, most).astype(np.float16).astype(values.dtype)
            tensor.CopyFrom(numpy_helper.from_array(rounded, tensor.name))


def _why(settings: TrainingSettings, size: int, heed: float) -> str:
    augmented = f"the augmentations {', '.join(settings.augment)}" if settings.augment else "no augmentation"
    if heed == 1:
        teacher = "It heeded its teacher throughout."
    elif heed:
        teacher = (
            f"As it neared its teacher on the validation images, the teacher's weight fell to {heed:.0%}."
        )
    else:
        teacher = "It stopped heeding its teacher, which did no better on the validation images."
    return f"It was trained at {size} px for {counted(settings.epochs, 'epoch')}, with {augmented}. {teacher}"
