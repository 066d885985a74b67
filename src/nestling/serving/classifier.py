"""A loaded model."""

import itertools
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from . import threads
from .answers import Answers, Calibrated
from .engines import NEO, Engine, compiler_of, load_engine
from .heatmaps import Heatmaps
from .images import Floats, Pixels, normalise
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
        self, calibrated: Calibrated, engine: Engine, compiler: str | None, heatmaps: Heatmaps | None = None
    ) -> None:
        self.heatmaps = heatmaps
        self.card = calibrated.card
        self.compiler = compiler
        self._calibrated = calibrated
        self._engine = engine
        self._streams = threads.pool(cores())
        self._waiting = 0
        self._counting = threading.Lock()

    @classmethod
    def load(cls, folder: Path) -> "Classifier":
        # Neo's runtime knows outputs only by their position.
        heatmaps = None if compiler_of(folder) == NEO else Heatmaps.read(folder)
        return cls(Calibrated.load(folder), load_engine(folder), compiler_of(folder), heatmaps)

    def answer(self, logits: Floats, embeddings: Floats | None = None) -> Answers:
        return self._calibrated.answer(logits, embeddings)

    def predict(self, images: Iterable[Pixels]) -> Answers:
        """Answers for images as `images.resize` gives them, of which only a few are held at a time."""
        probabilities = [np.empty((0, len(self.card.classes)), np.float32)]
        unknown = [np.empty(0, bool)]
        remaining = iter(images)
        while chunk := list(itertools.islice(remaining, _IMAGES_IN_MEMORY)):
            with self._queued(len(chunk)):
                for answers in self._streams.map(self._predict_one, chunk):
                    probabilities.append(answers.probabilities)
                    unknown.append(answers.unknown)
        card = self.card
        return Answers(np.concatenate(probabilities), np.concatenate(unknown), card.thresholds, card.policy)

    def explain(self, pixels: Pixels, column: int | None = None) -> Explained:
        """With the heatmap of that class, or else of the answer."""
        image, more = (
            normalise(pixels[None], self.card.preprocessing),
            self.heatmaps.outputs if self.heatmaps else (),
        )
        with self._queued(1):
            outputs = self._streams.submit(self._engine.run, image, self._waiting == 1, more).result()
        answers = self.answer(outputs["logits"], outputs.get("embedding"))
        column = int(answers.labels[0]) if column is None else column
        heatmap = self.heatmaps.of(outputs, column) if self.heatmaps else None
        return Explained(answers, column, heatmap, outputs.get("embedding"))

    def _predict_one(self, pixels: Pixels) -> Answers:
        # Always a batch of one: int8 graphs scale across the batch, so neighbours would change an answer.
        image = normalise(pixels[None], self.card.preprocessing)
        outputs = self._engine.run(image, alone=self._waiting == 1)
        return self.answer(outputs["logits"], outputs.get("embedding"))

    @contextmanager
    def _queued(self, images: int) -> Iterator[None]:
        with self._counting:
            self._waiting += images
        try:
            yield
        finally:
            with self._counting:
                self._waiting -= images
