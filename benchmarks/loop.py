"""What the benchmarks of drift and of suggestions share: a set's embeddings, and a quick model on some."""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.recipes import outputs_of
from nestling.core.labels import open_path
from nestling.core.settings import Settings
from nestling.core.settings.schema import Labels
from nestling.core.splits.families import families_of
from nestling.core.traffic.images import Floats, Indices
from training.fit.calibration import threshold_by_families
from training.serving.answers import Answers, Bank
from training.serving.outputs import EMBEDDING, FEATURES


@dataclass(frozen=True)
class Photos:
    name: str
    work: Path
    files: list[Path]
    classes: list[str]
    labels: Indices
    families: Indices
    embeddings: Floats
    features: Floats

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


def read_photos(description: str | None) -> Photos:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("source", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--group", default="")
    options = parser.parse_args()
    with open_path(options.source, Labels(group=options.group)) as reading:
        examples = sorted(reading.examples, key=lambda example: example.ref)
    name = (options.source if options.source.is_dir() else options.source.parent).name
    outputs = outputs_of(examples, options.work, name)
    classes, labels = np.unique([example.label for example in examples], return_inverse=True)
    families = families_of(outputs[FEATURES], [e.labels for e in examples], [e.group for e in examples])
    files = [Path(example.ref) for example in examples]
    return Photos(
        name,
        options.work,
        files,
        classes.tolist(),
        labels,
        families,
        np.array(outputs[EMBEDDING]),
        np.array(outputs[FEATURES]),
    )


class Model:
    """The probe's loss at one strength, and a run's rule for what is unknown."""

    def __init__(self, photos: Photos, rows: Indices) -> None:
        embeddings, families = photos.embeddings[rows], photos.families[rows]
        head = LogisticRegression(C=0.1, class_weight="balanced", max_iter=300, tol=1e-3)
        self._head = make_pipeline(StandardScaler(), head).fit(embeddings, photos.labels[rows])
        self._bank, self._classes = Bank(embeddings), len(photos.classes)
        rate = Settings().model.unknown_rate
        self._threshold = threshold_by_families(embeddings, families, embeddings, families, rate)

    def probabilities(self, embeddings: Floats) -> Floats:
        found = np.zeros((len(embeddings), self._classes), np.float32)
        found[:, self._head.classes_] = self._head.predict_proba(embeddings)
        return found

    def answer(self, embeddings: Floats) -> Answers:
        return Answers(self.probabilities(embeddings), self._bank.distances(embeddings) > self._threshold)
