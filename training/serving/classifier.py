"""A loaded model."""

import itertools
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from . import threads
from .answers import Answers, Calibrated
from .engines import Engine, compiler_of, load_engine
from .images import Floats, Pixels, normalise
from .sessions import cores

_IMAGES_IN_MEMORY = 128


class Classifier:
    """Any number of threads may call `predict`. They share one stream for each core."""

    def __init__(self, calibrated: Calibrated, engine: Engine, compiler: str | None) -> None:
        self.card = calibrated.card
        self.compiler = compiler
        self._calibrated = calibrated
        self._engine = engine
        self._streams = threads.pool(cores())
        self._waiting = 0
        self._counting = threading.Lock()

    @classmethod
    def load(cls, folder: Path) -> "Classifier":
        return cls(Calibrated.load(folder), load_engine(folder), compiler_of(folder))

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
        return Answers(np.concatenate(probabilities), np.concatenate(unknown), self.card.thresholds)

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
