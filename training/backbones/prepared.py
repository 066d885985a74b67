"""The folder that holds a prepared backbone."""

from nestling.core.documents import Document

GRAPH_FILE = "backbone.onnx"
RECORD_FILE = "backbone.json"


class BackboneRecord(Document):
    """`backbone.json`, which is written last."""

    name: str
    origin: str
    sha256: str
    embedding_size: int
