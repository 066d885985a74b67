"""A loaded model, which answers for images and explains its answers."""

import itertools
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from . import threads
from .answers import Answers
from .engines import NEO, Engine, compiler_of, load_engine
from .heatmaps import Heatmaps, anomaly_heat
from .images import Floats, Pixels, normalise, pixels_of
from .outputs import ANOMALY_MAP, EMBEDDING
from .postprocessing import Postprocessor
from .sessions import cores

_IMAGES_IN_MEMORY = 128


class Explained(NamedTuple):
    answers: Answers
    column: int
    heatmap: Floats | None
    embedding: Floats | None


class Classifier:
    """Any number of threads may call `predict`. They share one stream for each core."""

    def __init__(
        self,
        calibrated: Postprocessor,
        engine: Engine,
        compiler: str | None,
        heatmaps: Heatmaps | None = None,
    ) -> None:
        self.heatmaps = heatmaps
        self.card = calibrated.card
        self.compiler = compiler
        detector = self.card.detector
        self._detector = detector if detector and detector.normal and compiler != NEO else None
        self.heat_scale = heatmaps.scale if heatmaps else 1.0 if self._detector else None
        """The heat that is drawn in full colour, or None if the model gives no heatmap."""
        self._calibrated = calibrated
        self._engine = engine
        self._streams = threads.pool(cores())
        self._waiting = 0
        self._counting = threading.Lock()

    @classmethod
    def load(cls, folder: Path) -> "Classifier":
        # Neo's runtime knows outputs only by their position.
        heatmaps = None if compiler_of(folder) == NEO else Heatmaps.read(folder)
        return cls(Postprocessor.load(folder), load_engine(folder), compiler_of(folder), heatmaps)

    def predict(self, images: Iterable[Pixels]) -> Answers:
        """Answers for images as `images.resize` gives them, of which only a few are held at a time."""
        answers, remaining = list[Answers](), iter(images)
        while chunk := list(itertools.islice(remaining, _IMAGES_IN_MEMORY)):
            with self._queued(len(chunk)):
                first, *others = self._streams.map(self._predict_one, chunk)
            answers.append(first.followed_by(others))
        if not answers:
            classes = self.card.classes
            return self.card.answers.from_probabilities(classes, np.empty((0, len(classes)), np.float32))
        return answers[0].followed_by(answers[1:])

    def classify(self, photo: bytes) -> dict[str, Any]:
        """The endpoint's prediction for an image file."""
        return self.predict([pixels_of(photo, self.card.preprocessing)]).predictions()[0]

    def explain(self, pixels: Pixels, column: int | None = None) -> Explained:
        """The answer, with the heatmap of that class, or else of the answer's.

        The good class has no evidence of its own, so for that, and for an anomaly, the detector's is given.
        """
        with self._queued(1):
            more = (self.heatmaps.outputs if self.heatmaps else []) + [ANOMALY_MAP] * bool(self._detector)
            outputs = self._streams.submit(self._run, pixels, *more).result()
        answers = self._calibrated.postprocess(outputs)
        column = int(answers.labels[0]) if column is None else column
        normal, heatmap = self._detector and self._detector.normal, None
        if self.heatmaps and column < len(self.card.classes) and self.card.classes[column] != normal:
            heatmap = self.heatmaps.of(outputs, column, self.card.preprocessing.shape)
        elif self._detector:
            heatmap = anomaly_heat(outputs[ANOMALY_MAP][0], self._detector) * np.float32(self.heat_scale)
        return Explained(answers, column, heatmap, outputs.get(EMBEDDING))

    def _predict_one(self, pixels: Pixels) -> Answers:
        return self._calibrated.postprocess(self._run(pixels))

    def _run(self, pixels: Pixels, *more: str) -> dict[str, Floats]:
        # Always a batch of one: int8 graphs scale across the batch, so neighbours would change an answer.
        image = normalise(pixels[None], self.card.preprocessing)
        return self._engine.run(image, self._waiting == 1, [*self.card.answers.outputs, *more])

    @contextmanager
    def _queued(self, images: int) -> Iterator[None]:
        with self._counting:
            self._waiting += images
        try:
            yield
        finally:
            with self._counting:
                self._waiting -= images
