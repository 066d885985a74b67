"""Trains a student: MobileNetV3, fine-tuned on the labels and on what a teacher says."""

from collections.abc import Container, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from nestling.core.models.backbones import STUDENT, BackboneConfig
from nestling.core.models.students import CHOSEN_SETTINGS, CROP_MARGIN, crop_edge, student_epochs
from nestling.core.settings.training import TUNABLE, Augmentation, TrainingSettings
from nestling.core.wording import counted
from nestling.serving.images import Floats
from nestling.serving.outputs import EMBEDDING, PATCHES
from training.backbones.export import export_backbone
from training.backbones.prepared import preprocessing_for
from training.backbones.student import StudentBackbone
from training.cluster import Cluster
from training.data.channels import Channels
from training.diagnostics.monitor import TrainingMonitor
from training.export.student import Student
from training.finetune.job import train
from training.finetune.loop import Guidance
from training.finetune.recipe import (
    MILD,
    SIZES,
    Embedder,
    Probe,
    choose_augmentations,
    choose_size,
    gains_by_cropping,
)
from training.finetune.steps import TunableClassifier
from training.finetune.teacher import DistillationLoss, Images, Lesson, Teacher
from training.finetune.views import View
from training.heads.data import FeatureSet
from training.heads.ensemble import fit_ensemble
from training.heads.linear import LinearHead, mean_and_std
from training.heads.selection import NOISE
from training.host import TrainingHost

# Where a probe on the pretrained network gains this much, its first six blocks suit the images and stay
# frozen. That saves a third of the time, and the others can then learn twice as fast.
SUITED_GAIN = 0.5
ALL_BLOCKS, LATER_BLOCKS, LEARNING_RATE = 16, 10, 3e-4
_SAMPLE = 256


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
    sizes: Sequence[int] = SIZES,
    may_crop: bool = False,
) -> Student | None:
    """Every host calls it, and the chief gets the student. No weight is fitted on the validation split.

    `teacher` has heads that were fitted on the train split alone. `weights` is the pretrained file, and
    `start` the folder of an earlier student to go on from. `may_crop` allows a centre crop.
    """
    data, history = channels.data, monitor.history
    taught = Teacher(channels, teacher, unlabelled) if teacher else None

    # An earlier student would favour the way in which it was shown the images, so it has no part in this.
    embedder = Embedder(StudentBackbone(weights), channels)
    probe = choose_size(embedder, data, preprocessing_for(BackboneConfig(backbone=STUDENT)), sizes)
    cropped = False
    # Whoever forbids random crops has evidence at the edge.
    if may_crop and taught and "crop" in settings.augment:
        cropping = Embedder(StudentBackbone(weights, cropped=True), channels)
        cropped = gains_by_cropping(cropping, data, probe, taught)
        taught.margin = CROP_MARGIN * cropped
    backbone = partial(StudentBackbone, weights, start, cropped)
    if start or cropped:
        embedder = Embedder(backbone(), channels)
        probe = Probe.fit(embedder, data, probe.preprocessing)
    print(f"A probe on the untrained student saves {probe.gain:.0%} of the loss of guessing", flush=True)
    preprocessing = probe.preprocessing
    # A tuning trial's values come as hyperparameters, which the plan does not know of.
    unset = CHOSEN_SETTINGS.difference(channels.plan.stated, settings.model_dump(exclude_defaults=True))
    epochs = student_epochs(len(data.train) + len(unlabelled or ())) // (2 if start else 1)
    settings = own_settings(settings, unset, epochs, probe.gain)
    if choosing := "augment" in unset:
        settings = settings.model_copy(update={"augment": choose_augmentations(embedder, probe, MILD)})
    logits = probe.head.logits(embedder.run(data.validation, preprocessing))
    history.head = data.task.calibrate(logits, data.labels[data.validation])[1]
    if taught:
        rows = data.with_patches(data.train)
        rows = data.stratified_sample(rows if len(rows) else data.train, _SAMPLE)
        lessons = (taught.lesson(row, View(), preprocessing.size) for row in rows.tolist())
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

    guidance = Guidance(taught, partial(is_within_noise, data), reconsider if choosing else None)
    loop = train(host, cluster, channels, settings, monitor, build, preprocessing, guidance)
    if loop.progress.augment is not None:
        settings = settings.model_copy(update={"augment": loop.progress.augment})
    history.kept_epoch = epoch = loop.progress.best_epoch
    if not host.chief:
        return None
    # A copy outside the cluster, whose other hosts have left.
    network = build(learning=False)
    network.restore(loop.best[: len(network.tuned())])
    graph = export_backbone(network.backbone, preprocessing)
    about = settings.model_dump(include={*TUNABLE, "augment"})
    about |= {
        "size": preprocessing.size,
        "centre_crop": cropped,
        "kept_epoch": epoch,
        "heed": round(loop.heed, 2),
    }
    why = _why(settings, preprocessing.size, cropped, loop.heed)
    return Student(graph, network.head(), preprocessing, about, why, CROP_MARGIN * cropped)


def is_within_noise(data: FeatureSet, logits: Floats, loss: float) -> bool:
    """The one-standard-error rule: whether the validation split's `logits` are no worse than `loss`.

    The last such epoch is kept. Training gains most as its rate falls, and a few hundred images would
    otherwise hold on to an early epoch's luck.
    """
    labels, families = data.labels[data.validation], data.families[data.validation]
    answers = fit_ensemble([logits], labels, data.task)
    level = replace(answers, losses=loss * data.task.sample_weights(labels).astype(np.float32))
    return answers.worse_than(level, families) < NOISE


def own_settings(
    settings: TrainingSettings, unset: Container[str], epochs: int, probe_gain: float
) -> TrainingSettings:
    """A student's values for the `unset` settings, whose defaults suit a large backbone's last blocks."""
    blocks = settings.unfreeze_blocks
    if "unfreeze_blocks" in unset:
        blocks = LATER_BLOCKS if probe_gain >= SUITED_GAIN else ALL_BLOCKS
    own = {
        "epochs": epochs,
        # Most of the gain comes as the learning rate falls, so a pause in it is no reason to stop.
        "patience": max(epochs, settings.epochs),
        "unfreeze_blocks": blocks,
        "learning_rate": LEARNING_RATE * (2 if blocks <= LATER_BLOCKS else 1),
    }
    return settings.model_copy(update={name: value for name, value in own.items() if name in unset})


def _why(settings: TrainingSettings, size: int, cropped: bool, heed: float) -> str:
    augmented = f"the augmentations {', '.join(settings.augment)}" if settings.augment else "no augmentation"
    if heed == 1:
        teacher = "It heeded its teacher throughout."
    elif heed:
        teacher = (
            f"As it neared its teacher on the validation images, the teacher's weight fell to {heed:.0%}."
        )
    else:
        teacher = "It stopped heeding its teacher, which did no better on the validation images."
    epochs = counted(settings.epochs, "epoch", "epochs")
    why = f"It was trained at {size} px for {epochs}, with {augmented}. {teacher}"
    if cropped:
        why += (
            f" It sees only the middle {1 - 2 * crop_edge(size) / size:.0%} of an image's width and height, "
            "which was clearly better on held-out images. To show it the edges too, take crop out of "
            "training.augment."
        )
    return why
