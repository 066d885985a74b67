"""What the benchmarks of drift and of suggestions share: a set's embeddings, and a quick model on some."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.photos import arguments, read_photos
from nestling.analysis.arrays import Floats, Indices, Patches
from nestling.core.settings import Settings
from nestling.serving.answers import Answers
from nestling.serving.outputs import EMBEDDING, FEATURES
from nestling.serving.postprocessing import EmbeddingBank
from nestling.serving.tasks.single_label import MulticlassAnswers
from training.export.artifact import distance_threshold


@dataclass(frozen=True)
class Embedded:
    name: str
    work: Path
    files: list[Path]
    classes: list[str]
    labels: Indices
    families: Indices
    embeddings: Floats
    features: Floats
    patches: Patches

    def divided(self, rows: Indices, share: float, rng: np.random.Generator) -> tuple[Indices, Indices]:
        """That share of each class's families, and the rest."""
        names, first = np.unique(self.families[rows], return_index=True)
        own = [
            rng.permutation(names[self.labels[rows[first]] == label]) for label in range(len(self.classes))
        ]
        taken = np.isin(
            self.families[rows], np.concatenate([each[: round(share * len(each))] for each in own])
        )
        return rows[taken], rows[~taken]


def read_embedded(description: str | None) -> Embedded:
    photos = read_photos(arguments(description).parse_args())
    data = photos.as_split_sees_them
    vectors = data.read(EMBEDDING, data.all), data.read(FEATURES, data.all)
    patches = np.array([data.patches[row] for row in data.all])
    return Embedded(
        photos.name, photos.work, photos.paths, photos.classes, data.labels, data.families, *vectors, patches
    )


class Model:
    """The probe's loss at one strength, and a run's rule for what is unknown."""

    def __init__(self, photos: Embedded, rows: Indices) -> None:
        embeddings, families = photos.embeddings[rows], photos.families[rows]
        head = LogisticRegression(C=0.1, class_weight="balanced", max_iter=300, tol=1e-3)
        self._head = make_pipeline(StandardScaler(), head).fit(embeddings, photos.labels[rows])
        self._bank, self._classes = EmbeddingBank(embeddings), len(photos.classes)
        rate = Settings().model.unknown_rate
        self._threshold = distance_threshold(embeddings, families, embeddings, families, rate)

    def probabilities(self, embeddings: Floats) -> Floats:
        found = np.zeros((len(embeddings), self._classes), np.float32)
        found[:, self._head.classes_] = self._head.predict_proba(embeddings)
        return found

    def answer(self, embeddings: Floats) -> Answers:
        classes, unknown = (
            list(map(str, range(self._classes))),
            self._bank.distances(embeddings) > self._threshold,
        )
        return MulticlassAnswers(classes, self.probabilities(embeddings), unknown)
