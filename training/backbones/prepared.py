"""The folder that holds a prepared backbone, and the images that it takes."""

from nestling.core.documents import Document
from nestling.core.recipes import Recipe, backbone_named
from training.serving.images import Preprocessing

GRAPH_FILE = "backbone.onnx"
RECORD_FILE = "backbone.json"


class BackboneRecord(Document):
    """`backbone.json`, which is written last."""

    name: str
    origin: str
    sha256: str
    embedding_size: int


def preprocessing_for(recipe: Recipe) -> Preprocessing:
    backbone = backbone_named(recipe.backbone)
    return Preprocessing(recipe.size, backbone.mean, backbone.std)
