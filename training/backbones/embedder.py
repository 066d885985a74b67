"""Embeds images with a prepared backbone, without TensorFlow."""

from pathlib import Path

from nestling.core.recipes import PROBE, Recipe
from training.backbones.prepared import GRAPH_FILE, preprocessing_for
from training.serving.images import Floats, Pixels, normalise
from training.serving.sessions import open_session


class Embedder:
    """Each call takes one core, and any number of threads may call at once."""

    def __init__(self, backbone_dir: Path, recipe: Recipe = PROBE) -> None:
        self.preprocessing = preprocessing_for(recipe)
        self._session = open_session(backbone_dir / GRAPH_FILE)

    def embed(self, pixels: Pixels) -> Floats:
        """The embedding of one image, as `images.resize` gives it."""
        batch = normalise(pixels[None], self.preprocessing)
        embeddings: Floats = self._session.run(["embedding"], {"image": batch})[0]
        return embeddings.reshape(-1)
