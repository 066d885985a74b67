"""Where a model, run in this process, sees a class in a photo, and the training images most like it."""

import difflib
import io
import tarfile
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from nestling.aws.bucket import Bucket
from nestling.core.errors import InputError
from nestling.core.models.references import REFERENCES_FILE, Reference, References
from nestling.core.storage.layout import S3Uri
from nestling.serving.classifier import Classifier
from nestling.serving.images import ImageError, decode, pixels_of

SIMILAR = 4
NO_HEATMAP = (
    "This model gives no heatmap. It came from your own script, or from a nestling that had none; in that "
    "case, run its manifest again."
)
_SIDE = 640
_DECODED_SIDE = 800
# From faint to full: a dark red, which shows on white, to a yellow, which shows on black.
_COLOURS = np.array([(200, 0, 40), (255, 90, 0), (255, 235, 60)])
_MOST_OPAQUE = 0.6


@dataclass(frozen=True)
class Seen:
    label: str
    probability: float
    heatmap: list[list[float]] | None
    picture: Image.Image
    """The upright photo, under its heatmap if it has one."""
    similar: list[tuple[Reference, float]]
    """With their cosine similarity, the likest first."""


class Explainer:
    """Any number of threads may share one."""

    def __init__(self, bucket: Bucket, artifact: str) -> None:
        # The runtime opens the graph again for each number of threads.
        self._scratch = tempfile.TemporaryDirectory(prefix="nestling-")
        folder = Path(self._scratch.name)
        with tarfile.open(fileobj=bucket.open(S3Uri.parse(artifact).key), mode="r|gz") as archive:
            archive.extractall(folder, filter="data")
        self._classifier = Classifier.load(folder)
        self.classes: list[str] = self._classifier.card.classes
        self.scale = self._classifier.heatmaps.scale if self._classifier.heatmaps else None
        self._references: list[Reference] = []
        if (folder / REFERENCES_FILE).is_file():
            self._references = References.model_validate_json((folder / REFERENCES_FILE).read_bytes()).images
            self._bank = np.load(folder / "reference.npy").astype(np.float32)

    def require(self, label: str | None) -> None:
        if label is not None and label not in self.classes:
            (nearest,) = difflib.get_close_matches(label, self.classes, 1, cutoff=0)
            raise InputError(f"The model has no class {label!r}. Did you mean {nearest!r}?")

    def explain(self, photo: bytes, label: str | None = None, *, own_uri: str = "") -> Seen:
        """For that class, or else for the answer. A training image is not listed as similar to itself."""
        self.require(label)
        preprocessing, column = (
            self._classifier.card.preprocessing,
            self.classes.index(label) if label else None,
        )
        try:
            found = self._classifier.explain(pixels_of(photo, preprocessing), column)
            image = decode(photo, _DECODED_SIDE, preprocessing.pixel_range)
        except ImageError as error:
            raise InputError(str(error)) from error
        picture = image.resize([max(round(side * _SIDE / max(image.size)), 1) for side in image.size])
        heat = found.heatmap
        return Seen(
            label=self.classes[found.column],
            probability=float(found.answers.probabilities[0, found.column]),
            heatmap=None if heat is None else heat.astype(float).round(3).tolist(),
            picture=picture if heat is None or self.scale is None else draw(picture, heat / self.scale),
            similar=self._similar(found.embedding[0], own_uri)
            if self._references and found.embedding is not None
            else [],
        )

    def _similar(self, embedding: NDArray[np.float32], own_uri: str) -> list[tuple[Reference, float]]:
        cosines = self._bank @ embedding / max(np.linalg.norm(embedding), 1e-12)
        nearest = (
            (self._references[row], float(cosines[row])) for row in np.argsort(-cosines)[: SIMILAR + 1]
        )
        return [pair for pair in nearest if pair[0].uri != own_uri][:SIMILAR]


def draw(photo: Image.Image, heat: NDArray[np.float32]) -> Image.Image:
    """Heat of 0 or less leaves the photo as it is, and 1 or more is the full colour."""
    smooth = Image.fromarray(heat.clip(0, 1).astype(np.float32)).resize(photo.size, Image.Resampling.BICUBIC)
    level = np.asarray(smooth).clip(0, 1)
    colours = np.stack([np.interp(level, np.linspace(0, 1, len(_COLOURS)), c) for c in _COLOURS.T], axis=-1)
    cover = Image.fromarray((255 * _MOST_OPAQUE * level).astype(np.uint8))
    return Image.composite(Image.fromarray(colours.astype(np.uint8)), photo, cover)


def as_jpeg(picture: Image.Image) -> bytes:
    picture.save(buffer := io.BytesIO(), "JPEG", quality=90)
    return buffer.getvalue()
