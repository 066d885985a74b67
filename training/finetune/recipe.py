"""Chooses a student's input size, centre crop and augmentations on held-out images.

Training a network for each choice would take too long. So a classifier fitted on plain images answers
validation images with each augmentation. One that confuses it hides something that tells the classes apart,
as a flip does to text and a crop to a defect at the edge. At first the classifier is a linear probe on the
pretrained features. Those are nearly blind to flips, so flips and turns wait for the partly trained student.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import tensorflow as tf

from nestling.analysis.arrays import Floats, Indices
from nestling.core.models.backbones import SIZE
from nestling.core.models.students import crop_edge
from nestling.core.settings.training import Augmentation
from nestling.core.tasks.task import TASKS
from nestling.serving.images import Preprocessing, normalise
from nestling.serving.outputs import EMBEDDING
from training.backbones.network import Backbone
from training.data.channels import Channels
from training.finetune.steps import SMOOTHING
from training.finetune.teacher import Teacher
from training.finetune.views import View
from training.heads.data import FeatureSet
from training.heads.ensemble import Ensemble, fit_ensemble
from training.heads.linear import LinearHead
from training.heads.probe import LinearProbe, LogisticRegression
from training.heads.selection import CLEAR, NOISE

TRAIN_IMAGES, PER_CLASS, VALIDATION_IMAGES = 800, 5, 300
# The share of a classifier's gain over guessing that an augmentation may cost: if that is clear, and at most.
CLEAR_TOLERANCE, TOLERANCE = 0.05, 0.15
MILD: tuple[Augmentation, ...] = ("crop", "colour")
ALL: tuple[Augmentation, ...] = ("flip", "turn", *MILD)
SIZES = (SIZE, 160, 128)
# For every class under a centre crop. Two classes that look alike in the middle get about one half each.
LEAST_RECALL, MOST_RECALL_LOST = 0.5, 0.2
_L2_GRID = (3.0, 1.0, 0.3, 0.1, 0.03)
_CROSS_VALIDATION_L2 = 0.1
_BATCH = 16


class Embedder:
    """Runs a Keras backbone on views of the train and validation images, by their rows in the data."""

    def __init__(self, backbone: Backbone, channels: Channels) -> None:
        self._forward = tf.function(backbone.forward_features, autograph=False)
        self._images = channels.all_images()

    def run(
        self, rows: Indices, preprocessing: Preprocessing, views: Sequence[View] = (), output: str = EMBEDDING
    ) -> Floats:
        def read(at: int) -> Floats:
            image = self._images.image(rows[at], preprocessing.size)
            return normalise((views[at] if views else View()).of_image(image, preprocessing), preprocessing)

        # The last batch is filled out, since each new shape is traced again.
        batches = np.resize(np.arange(len(rows)), (-(-len(rows) // _BATCH), _BATCH))
        values = [self._forward(np.array(list(map(read, batch))))[output].numpy() for batch in batches]
        return np.concatenate(values)[: len(rows)]


@dataclass(frozen=True)
class Probe:
    """A head fitted on a sample of the train split, and its answers for a sample of the validation split."""

    preprocessing: Preprocessing
    sample: FeatureSet
    head: LinearHead
    answers: Ensemble
    rows: Indices
    """The sample's images, as rows of the whole dataset."""

    @classmethod
    def fit(cls, embedder: Embedder, data: FeatureSet, preprocessing: Preprocessing) -> "Probe":
        train = data.stratified_sample(data.train, max(TRAIN_IMAGES, PER_CLASS * data.classes))
        validation = data.stratified_sample(data.validation, VALIDATION_IMAGES)
        vectors = {EMBEDDING: (embedder.run(train, preprocessing), embedder.run(validation, preprocessing))}
        rows = np.r_[train, validation]
        sample = FeatureSet(data.task, data.classes, data.labels[rows], data.families[rows], vectors, {})
        regression = LogisticRegression(sample, sample.train, SMOOTHING)
        heads = [regression.fit(l2, rough=True)[0] for l2 in _L2_GRID]
        scored = [
            fit_ensemble([sample.logits([h], sample.validation)], data.labels[validation], data.task)
            for h in heads
        ]
        # A head that has learnt the images by heart would leave the backbone little to learn from.
        least = min(scored, key=lambda each: each.loss)
        head, answers = next(
            pair
            for pair in zip(heads, scored, strict=True)
            if pair[1].worse_than(least, data.families[validation]) < NOISE
        )
        return cls(preprocessing, sample, head, answers, rows)

    @property
    def validation(self) -> Indices:
        return self.rows[self.sample.validation]

    def with_head(self, embedder: Embedder, head: LinearHead) -> "Probe":
        """Another network's answers for the same images."""
        logits = head.logits(embedder.run(self.validation, self.preprocessing))
        return replace(self, head=head, answers=self.score(logits))

    def score(self, logits: Floats) -> Ensemble:
        return fit_ensemble([logits], self.sample.labels[self.sample.validation], self.sample.task)

    @property
    def gain(self) -> float:
        """The share of the loss of guessing that it saves, or 0 if that could be noise."""
        clear = self.guess.worse_than(self.answers, self.sample.families[self.sample.validation]) > CLEAR
        return 1 - self.answers.loss / self.guess.loss if clear else 0

    @property
    def guess(self) -> Ensemble:
        return self.score(np.zeros_like(self.answers.logits))


def choose_size(embedder: Embedder, data: FeatureSet, base: Preprocessing, sizes: Sequence[int]) -> Probe:
    """Steps down through `sizes` for as long as that gains more than noise.

    A tie keeps the larger, since training can make use of detail that the probe does not.
    """
    kept = Probe.fit(embedder, data, replace(base, size=sizes[0]))
    for size in sizes[1:] if kept.gain else ():
        probe = Probe.fit(embedder, data, replace(base, size=size))
        print(
            f"Validation loss {probe.answers.loss:.3f} at {size} px, against {kept.answers.loss:.3f}",
            flush=True,
        )
        if kept.answers.worse_than(probe.answers, data.families[probe.validation]) < NOISE:
            break
        kept = probe
    return kept


def gains_by_cropping(cropping: Embedder, data: FeatureSet, whole: Probe, teacher: Teacher) -> bool:
    """Whether a network that sees only the middle of each image is clearly better than `whole`, and safe.

    A subject in the middle is then larger, at no cost in time. But a class whose mark lies at the edge would
    be lost, and the probe may be blind to that mark in the whole image too. So the teacher's backbone must
    recognise every class from the middle alone. A tag can be anywhere, so tags are never cropped.
    """
    if not (TASKS[data.task.name].exclusive_classes and whole.gain and whole.preprocessing.size == SIZE):
        return False
    sample, middles = whole.sample, cropping.run(whole.rows, whole.preprocessing)
    lead = _cross_validated(sample, sample.read(EMBEDDING, sample.all)).worse_than(
        _cross_validated(sample, middles), sample.families
    )
    print(f"A centre crop lowers the cross-validated loss by {lead:.1f} standard errors", flush=True)
    if lead < CLEAR:
        return False
    edge = crop_edge(SIZE) / SIZE
    before = _recalls(sample, data.read(EMBEDDING, whole.rows))
    after = _recalls(sample, teacher.embed(whole.rows, View((edge, edge, 1 - edge, 1 - edge))))
    least, fall = after.min(), (before - after).max()
    print(f"With it, the teacher's least recall is {least:.0%}, and the most lost {fall:.0%}", flush=True)
    return bool(least > LEAST_RECALL and fall < MOST_RECALL_LOST)


def _recalls(sample: FeatureSet, embeddings: Floats) -> Floats:
    """Each class's cross-validated recall."""
    right = _cross_validated(sample, embeddings).logits.argmax(axis=1) == sample.labels
    return np.array([right[sample.labels == label].mean() for label in np.unique(sample.labels)])


def _cross_validated(sample: FeatureSet, embeddings: Floats) -> Ensemble:
    """A probe's out-of-fold answers from these embeddings of the sample, of shape (images, width).

    They cover both splits, and so show a smaller difference than validation alone does.
    """
    seen = replace(sample, vectors={EMBEDDING: (embeddings[sample.train], embeddings[sample.validation])})
    logits = LinearProbe(seen, _CROSS_VALIDATION_L2, SMOOTHING).out_of_fold(seen.all)
    return fit_ensemble([logits], seen.labels, seen.task)


def choose_augmentations(
    embedder: Embedder, probe: Probe, kinds: Sequence[Augmentation] = ALL
) -> list[Augmentation]:
    """Those of `kinds` that cost the probe little. If it only guesses, the mild ones."""
    if not probe.gain:
        return list(MILD)
    rng, count = np.random.default_rng(0), len(probe.validation)
    trials: dict[Augmentation, list[View]] = {
        "flip": [View(mirrored=True)] * count,
        "turn": [View(turns=1 + at % 3) for at in range(count)],
        "crop": [View.draw(["crop"], rng) for _ in range(count)],
        "colour": [View.draw(["colour"], rng) for _ in range(count)],
    }
    kept, families = [], probe.sample.families[probe.sample.validation]
    for kind in kinds:
        altered = probe.score(
            probe.head.logits(embedder.run(probe.validation, probe.preprocessing, trials[kind]))
        )
        cost = (altered.loss - probe.answers.loss) / (probe.gain * probe.guess.loss)
        print(f"The augmentation {kind} costs {cost:.0%} of what is known of the classes", flush=True)
        if cost < (CLEAR_TOLERANCE if altered.worse_than(probe.answers, families) > CLEAR else TOLERANCE):
            kept.append(kind)
    return kept
