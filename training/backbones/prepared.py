"""A prepared backbone: its folder, and embedding images with it, without TensorFlow."""

from collections.abc import Sequence
from pathlib import Path

from nestling.core.models.backbones import DEFAULT_CONFIG, BackboneConfig, backbone_named
from nestling.core.storage.documents import Document
from nestling.serving.images import Floats, Pixels, Preprocessing, normalise
from nestling.serving.outputs import EMBEDDING, PATCHES
from nestling.serving.sessions import open_session

GRAPH_FILE = "backbone.onnx"
RECORD_FILE = "backbone.json"


class BackboneRecord(Document):
    """`backbone.json`, which is written last."""

    name: str
    origin: str
    sha256: str
    embedding_size: int


def preprocessing_for(config: BackboneConfig) -> Preprocessing:
    backbone = backbone_named(config.backbone)
    return Preprocessing(config.size, backbone.mean, backbone.std, rectangle=config.rectangle)


def patch_outputs(outputs: Sequence[str], for_detector: bool) -> list[str]:
    """Which of a graph's outputs are cached as an image's patches, in order. A detector reads two blocks."""
    earlier = [name for name in outputs if name.startswith(f"{PATCHES}_")]
    return [PATCHES, *(earlier[-1:] if for_detector else [])] if PATCHES in outputs else []


class Embedder:
    """Each call takes one core, or the host's GPU, and any number of threads may call at once."""

    def __init__(self, backbone_dir: Path, config: BackboneConfig = DEFAULT_CONFIG) -> None:
        self.preprocessing = preprocessing_for(config)
        self._session = open_session(backbone_dir / GRAPH_FILE, gpu=True)
        # ONNX Runtime falls back to the CPU without a word if CUDA cannot be loaded.
        self.provider: str = self._session.get_providers()[0]
        self.outputs: list[str] = [output.name for output in self._session.get_outputs()]

    def embed(self, pixels: Pixels) -> Floats:
        """The embedding of one image, as `images.resize` gives it."""
        return self.extract(pixels, [EMBEDDING])[EMBEDDING]

    def extract(self, pixels: Pixels, outputs: Sequence[str]) -> dict[str, Floats]:
        """Several of the graph's outputs for one image, from one forward pass."""
        batch = normalise(pixels[None], self.preprocessing)
        values = self._session.run(list(outputs), {"image": batch})
        return {name: value[0] for name, value in zip(outputs, values, strict=True)}
