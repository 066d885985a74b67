"""From a graph's outputs to answers: the card's calibration and policy, and the check for unknown images."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .answers import Answers
from .card import Card, ModelError
from .images import Floats
from .outputs import ANOMALY_SCORE, EMBEDDING, LOGITS

BANK_FILE = "reference.npy"


def unit_rows(rows: NDArray[np.floating]) -> Floats:
    wide = rows.astype(np.float32)
    return np.asarray(wide / np.maximum(np.linalg.norm(wide, axis=-1, keepdims=True), 1e-12))


class EmbeddingBank:
    """Nearest-neighbour detection of out-of-distribution images, from a bank of training embeddings."""

    def __init__(self, embeddings: NDArray[np.floating]) -> None:
        self._rows = unit_rows(embeddings)

    def distances(self, embeddings: Floats) -> Floats:
        """The cosine distance from each of (images, width) embeddings to its nearest in the bank."""
        if embeddings.shape[1:] != self._rows.shape[1:]:
            raise ModelError(
                f"{BANK_FILE} has shape {self._rows.shape}, which does not fit an embedding "
                f"of shape {embeddings.shape[1:]}."
            )
        # Row by row and without BLAS, whose rounding depends on the batch and whose threads spin.
        nearest = [np.einsum("bd,d->b", self._rows, row).max() for row in unit_rows(embeddings)]
        return 1 - np.array(nearest, np.float32)


@dataclass(frozen=True)
class Postprocessor:
    """All of a model but its graph: what turns the graph's outputs into answers."""

    card: Card
    bank: EmbeddingBank | None

    @classmethod
    def load(cls, folder: Path) -> "Postprocessor":
        card = Card.read(folder)
        if card.calibration.unknown_threshold is None:
            return cls(card, None)
        try:
            return cls(card, EmbeddingBank(np.load(folder / BANK_FILE, allow_pickle=False)))
        except (OSError, ValueError, EOFError) as error:
            raise ModelError(f"unknown_threshold needs {BANK_FILE}, which cannot be read: {error}") from error

    def postprocess(self, outputs: Mapping[str, Floats]) -> Answers:
        """From the graph's named outputs, each of which has a row for each image."""
        if LOGITS in outputs:
            self._check(outputs[LOGITS])
        threshold = self.card.calibration.unknown_threshold
        unknown = np.zeros(len(next(iter(outputs.values()))), bool)
        if self.bank is not None and threshold is not None:
            if EMBEDDING not in outputs:
                raise ModelError("model.json sets unknown_threshold, but the graph gives no embedding.")
            unknown = self.bank.distances(outputs[EMBEDDING]) > threshold
        if detector := self.card.detector:
            if ANOMALY_SCORE not in outputs:
                raise ModelError(f"model.json has a detector, but the graph gives no {ANOMALY_SCORE}.")
            if detector.normal is None:
                unknown |= outputs[ANOMALY_SCORE][:, 0] > detector.threshold
        return self.card.answers.from_outputs(outputs, self.card, unknown)

    def _check(self, logits: Floats) -> None:
        if logits.shape[1:] != (classes := len(self.card.classes),):
            raise ModelError(f"model.json names {classes} classes, but the logits have shape {logits.shape}.")
        if not np.isfinite(logits).all():
            raise ModelError("The graph gave logits that are not finite.")
