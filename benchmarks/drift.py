"""How often a check of 200 images raises a false alarm, and whether it catches a change and names it.

python -m benchmarks.drift SOURCE WORK [--group COLUMN]

Every window has a model of its own. It knows 65% of the families, with 15% of those held out, and the window
is drawn from the other 35%. WORK keeps the backbone's outputs, as for benchmarks.recipes.
"""

import io
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageEnhance, ImageFilter
from scipy.special import log_softmax

from benchmarks.loop import Embedded, Model, read_embedded
from benchmarks.photos import TASK, embedder_in
from nestling.analysis.arrays import Floats, Indices, Patches
from nestling.analysis.drift.findings import find_drift
from nestling.analysis.drift.images import ImageSet, measure
from nestling.analysis.drift.permutation_tests import (
    is_significant,
    one_per_family,
    permuted_memberships,
    scan_statistic,
)
from nestling.core.models.backbones import DEFAULT_CONFIG
from nestling.core.storage.archives import digest
from nestling.core.traffic.documents import DriftFinding
from nestling.serving.images import pixels_of
from nestling.serving.outputs import EMBEDDING, FEATURES, PATCHES
from training.backbones.prepared import preprocessing_for
from training.heads.data import FeatureSet
from training.heads.patch import PatchClassifier
from training.tasks.uncertainty import UNCERTAINTY
from training.traffic.drift_check import families_in_traffic
from training.traffic.images import size_of

WINDOWS, IMAGES, NEW = 20, 200, 30
CHANGES: dict[str, Callable[[Image.Image], Image.Image]] = {
    "blurred": lambda image: image.filter(ImageFilter.GaussianBlur(2)),
    "dimmed": lambda image: ImageEnhance.Brightness(image).enhance(2 / 3),
}
MARGINS = UNCERTAINTY["single-label"].margins
Doubles = NDArray[np.float64]


class Version:
    def __init__(self, photos: Embedded, measures: Doubles, seed: int, without: int | None = None) -> None:
        self._photos, self._measures, self._rng = photos, measures, np.random.default_rng(seed)
        known, self._unseen = photos.divided(np.flatnonzero(photos.labels != without), 0.65, self._rng)
        test, train = photos.divided(known, 0.15, self._rng)
        self._model, rows = Model(photos, train), np.r_[test, train]
        answers, labels = self._model.answer(photos.embeddings[test]), np.eye(len(photos.classes), dtype=bool)
        self._held_out = np.arange(len(rows)) < len(test)
        self._reference = ImageSet(
            photos.embeddings[rows],
            photos.features[rows],
            measures[rows],
            np.r_[answers.chosen, labels[photos.labels[train]]],
            np.r_[answers.unknown, np.zeros(len(train), bool)],
            photos.families[rows],
        )
        self._rows = rows
        self.ordinary = self._rng.permutation(self._unseen)[:IMAGES]

    def with_new(self, label: int) -> Indices:
        new = self._rng.permutation(np.flatnonzero(self._photos.labels == label))
        return np.r_[self.ordinary[NEW:], new[:NEW]]

    def with_more(self, label: int) -> Indices:
        weights = np.where(self._photos.labels[self._unseen] == label, 10, 1)
        return self._rng.choice(self._unseen, IMAGES, replace=False, p=weights / weights.sum())

    def with_every_shot(self) -> Indices:
        """Ordinary too, but of as few objects as can be."""
        places = self._rng.permutation(self._photos.families.max() + 1)[self._photos.families[self._unseen]]
        return self._unseen[np.argsort(places, kind="stable")[:IMAGES]]

    def could_tell(self, rows: Indices, scores: Floats) -> bool:
        """Whether these scores set the window apart as clearly as an alarm needs, given the true families."""
        new, old = (at[one_per_family(self._photos.families[at], self._rng)] for at in (rows, self._rows))
        memberships = permuted_memberships(len(new), len(new) + len(old), self._rng)
        order = np.argsort(-scores[np.r_[new, old]])[None]
        return is_significant(scan_statistic(memberships, order).max(axis=1))

    def check(self, rows: Indices) -> list[DriftFinding]:
        photos = self._photos
        return self.check_these(
            photos.embeddings[rows], photos.features[rows], photos.patches[rows], self._measures[rows]
        )

    def check_these(
        self, embeddings: Floats, features: Floats, patches: Patches, measures: Doubles
    ) -> list[DriftFinding]:
        """As in the job, nothing says which of a window's images are related."""
        answers, families = self._model.answer(embeddings), families_in_traffic(embeddings)
        window = ImageSet(embeddings, features, measures, answers.chosen, answers.unknown, families, patches)
        reference = replace(self._reference, patches=self._photos.patches[self._rows])
        return find_drift(window, reference, self._held_out, self._photos.classes, MARGINS)


def measured(data: bytes) -> list[float]:
    return measure(pixels_of(data, preprocessing_for(DEFAULT_CONFIG)), size_of(data))


def changed(photos: Embedded, rows: Indices, change: str) -> tuple[Floats, Floats, Patches, Doubles]:
    files, kept = [], photos.work / f"{photos.name}-{change}-{digest(rows.tolist())}.npz"
    for row in rows:
        image = CHANGES[change](Image.open(photos.files[row]).convert("RGB"))
        image.save(file := io.BytesIO(), "JPEG", quality=90)
        files.append(file.getvalue())
    if not kept.exists():
        embedder, wanted = embedder_in(photos.work, DEFAULT_CONFIG), [EMBEDDING, FEATURES, PATCHES]
        seen = [embedder.extract(pixels_of(data, embedder.preprocessing), wanted) for data in files]
        np.savez(kept, **{output: [each[output] for each in seen] for output in wanted})
    with np.load(kept) as outputs:
        return outputs[EMBEDDING], outputs[FEATURES], outputs[PATCHES], np.array(list(map(measured, files)))


def with_hindsight(photos: Embedded) -> Floats:
    """Each image's chances from a head on patches that was taught every class, by other objects."""
    vectors = {EMBEDDING: (photos.embeddings, photos.embeddings[:0])}
    data = FeatureSet(
        TASK, len(photos.classes), photos.labels, photos.families, vectors, dict(enumerate(photos.patches))
    )
    return np.asarray(log_softmax(PatchClassifier(data, 0).out_of_fold(data.all), axis=1))


def report(case: str, checks: Iterable[list[DriftFinding]]) -> None:
    kinds = Counter(" and ".join(finding.kind for finding in found) or "no alarm" for found in checks)
    print(f"{case}: {dict(kinds)}", flush=True)


def main() -> None:
    photos = read_embedded(__doc__)
    measures = np.array([measured(file.read_bytes()) for file in photos.files])
    versions, shares = (
        [Version(photos, measures, seed) for seed in range(WINDOWS)],
        np.bincount(photos.labels),
    )
    report("ordinary", (version.check(version.ordinary) for version in versions))
    if len(np.unique(photos.families)) < len(photos.families) / 2:
        report("ordinary, in every shot", (version.check(version.with_every_shot()) for version in versions))
    report("more of a known class", (v.check(v.with_more(n % len(shares))) for n, v in enumerate(versions)))
    # Without a class that is most of the set, too few images are left for a window.
    spared, hindsight = np.flatnonzero(shares < shares.sum() / 2).tolist(), with_hindsight(photos)
    few = {photos.classes[label]: [label] * (WINDOWS // 2) for label in spared}
    for name, labels in few.items() if len(spared) < 10 else [("any", np.resize(spared, WINDOWS).tolist())]:
        cases = [(Version(photos, measures, seed, label), label) for seed, label in enumerate(labels)]
        windows = [(version, version.with_new(label), hindsight[:, label]) for version, label in cases]
        report(f"15% of a class that was left out ({name})", (v.check(rows) for v, rows, _ in windows))
        print(f"  with hindsight: {sum(v.could_tell(rows, scores) for v, rows, scores in windows)}")
    for change in CHANGES:
        found = versions[0].check_these(*changed(photos, versions[0].ordinary, change))
        report(change, [found])
        print(" ", *(finding.reason for finding in found))


if __name__ == "__main__":
    main()
