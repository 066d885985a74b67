"""Explains a prediction in this process: a class's heatmap, and the nearest training images."""

import difflib
import io
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from nestling.aws.bucket import Bucket
from nestling.core.errors import InputError
from nestling.core.models.references import REFERENCES_FILE, Reference, References
from nestling.serving.answers import ANOMALY, GoodClass
from nestling.serving.classifier import Classifier
from nestling.serving.images import ImageError, decode, pixels_of

NEIGHBOURS = 4
NO_HEATMAP = (
    "This model gives no heatmap. It came from your own script, or from a nestling that had none; in that "
    "case, run its manifest again."
)
_SIDE = 640
_DECODED_SIDE = 800
# From faint to full: a dark red, which shows on white, to a yellow, which shows on black.
_COLOURS = np.array([(200, 0, 40), (255, 90, 0), (255, 235, 60)])
_MAX_OPACITY = 0.6


@dataclass(frozen=True)
class ExplainedPhoto:
    label: str
    probability: float
    heatmap: list[list[float]] | None
    picture: Image.Image
    """The upright photo, under its heatmap if it has one."""
    similar: list[tuple[Reference, float]]
    """With their cosine similarity, the nearest first."""
    shows_anomalies: bool = False
    """Whether the heatmap is the detector's, which marks what is unlike any good part."""


class Explainer:
    """A version's model, with the embeddings of its reference images. Threads may share one."""

    def __init__(self, bucket: Bucket, artifact: str) -> None:
        # The runtime opens the graph again for each number of threads.
        self._scratch = tempfile.TemporaryDirectory(prefix="nestling-")
        folder = bucket.unpack(artifact, Path(self._scratch.name))
        self._classifier = Classifier.load(folder)
        card = self._classifier.card
        self.classes: list[str] = list(dict.fromkeys(card.classes + [ANOMALY] * bool(GoodClass.of(card))))
        self.scale = self._classifier.heat_scale
        self._references: list[Reference] = []
        if (folder / REFERENCES_FILE).is_file():
            self._references = References.model_validate_json((folder / REFERENCES_FILE).read_bytes()).images
            self._embeddings = np.load(folder / "reference.npy").astype(np.float32)

    def require(self, label: str | None) -> None:
        if label is not None and label not in self.classes:
            (nearest,) = difflib.get_close_matches(label, self.classes, 1, cutoff=0)
            raise InputError(f"The model has no class {label!r}. Did you mean {nearest!r}?")

    def explain(self, photo: bytes, label: str | None = None, *, own_uri: str = "") -> ExplainedPhoto:
        """Explains `label`, or else the answer. A training image is not listed as similar to itself."""
        self.require(label)
        preprocessing = self._classifier.card.preprocessing
        column = self.classes.index(label) if label else None
        try:
            found = self._classifier.explain(pixels_of(photo, preprocessing), column)
            image = decode(photo, _DECODED_SIDE, preprocessing.pixel_range)
        except ImageError as error:
            raise InputError(str(error)) from error
        picture = image.resize([max(round(side * _SIDE / max(image.size)), 1) for side in image.size])
        heat, answers, name = found.heatmap, found.answers, self.classes[found.column]
        chances = dict(zip(answers.classes, answers.probabilities[0].tolist(), strict=True))
        of_detector = name == answers.normal or name not in chances or not answers.names_defects
        if answers.overruled[0] and label in (None, ANOMALY):
            name, chances[ANOMALY] = ANOMALY, float(answers.confidences[0])
        return ExplainedPhoto(
            label=name,
            probability=chances.get(name, 0),
            shows_anomalies=of_detector,
            heatmap=None if heat is None else heat.astype(float).round(3).tolist(),
            picture=picture
            if heat is None or self.scale is None
            else overlay_heatmap(picture, heat / self.scale),
            similar=self._nearest(found.embedding[0], own_uri)
            if self._references and found.embedding is not None
            else [],
        )

    def _nearest(self, embedding: NDArray[np.float32], own_uri: str) -> list[tuple[Reference, float]]:
        """The nearest neighbours, by cosine similarity, of an embedding of shape (dimensions,)."""
        cosines = self._embeddings @ embedding / max(np.linalg.norm(embedding), 1e-12)
        nearest = (
            (self._references[row], float(cosines[row])) for row in np.argsort(-cosines)[: NEIGHBOURS + 1]
        )
        return [pair for pair in nearest if pair[0].uri != own_uri][:NEIGHBOURS]


def overlay_heatmap(photo: Image.Image, heat: NDArray[np.float32]) -> Image.Image:
    """Overlays a heatmap of shape (rows, columns). 0 or less is transparent, and 1 is full colour."""
    smooth = Image.fromarray(heat.clip(0, 1).astype(np.float32)).resize(photo.size, Image.Resampling.BICUBIC)
    level = np.asarray(smooth).clip(0, 1)
    colours = np.stack([np.interp(level, np.linspace(0, 1, len(_COLOURS)), c) for c in _COLOURS.T], axis=-1)
    cover = Image.fromarray((255 * _MAX_OPACITY * level).astype(np.uint8))
    return Image.composite(Image.fromarray(colours.astype(np.uint8)), photo, cover)


def as_jpeg(picture: Image.Image) -> bytes:
    picture.save(buffer := io.BytesIO(), "JPEG", quality=90)
    return buffer.getvalue()
