"""Embeds images with a prepared backbone, without TensorFlow."""

from collections.abc import Sequence
from pathlib import Path

from nestling.core.recipes import PROBE, Recipe
from training.backbones.prepared import GRAPH_FILE, preprocessing_for
from training.serving.images import Floats, Pixels, normalise
from training.serving.outputs import EMBEDDING
from training.serving.sessions import open_session


class Embedder:
    """Each call takes one core, or the host's GPU, and any number of threads may call at once."""

    def __init__(self, backbone_dir: Path, recipe: Recipe = PROBE) -> None:
        self.preprocessing = preprocessing_for(recipe)
        self._session = open_session(backbone_dir / GRAPH_FILE, gpu=True)

    def embed(self, pixels: Pixels) -> Floats:
        """The embedding of one image, as `images.resize` gives it."""
        return self.look(pixels, [EMBEDDING])[EMBEDDING]

    def look(self, pixels: Pixels, outputs: Sequence[str]) -> dict[str, Floats]:
        """Several of the graph's outputs, from one pass."""
        batch = normalise(pixels[None], self.preprocessing)
        values = self._session.run(list(outputs), {"image": batch})
        return {name: value[0] for name, value in zip(outputs, values, strict=True)}
