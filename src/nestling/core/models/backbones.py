"""The table of pretrained backbones, and a backbone configuration: one of them at an input size."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict

from nestling.core.dataset.splits import UNLESS_NONE
from nestling.core.errors import InputError
from nestling.core.storage.archives import digest

WEIGHTS_FILE = "model.safetensors"
SIZE = 224

Size = int | tuple[int, int]
"""An input's side if it is square, or else its height and width."""
Preference = Literal["speed", "balanced", "accuracy", "size"]


@dataclass(frozen=True)
class BackboneSpec:
    repository: str
    revision: str
    """The commit on Hugging Face that the weights are downloaded from."""
    port: str
    """The function that builds the network in Keras. It is only named, since it needs TensorFlow."""
    gflop: float
    """The arithmetic for one image at the usual size."""
    outputs: tuple[str, ...] = ("embedding", "features", "patches")
    """What its graph gives. Only the embedding is required: heads and heatmaps use what is there."""
    attention: float = 0
    """The share of that which grows with the square of the image's area."""
    patch: int = 1
    """An image's side must be a multiple of this."""
    patch_bulk: int = 1
    """An image's patches take about this many times 200 kB, at the usual size."""
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    edition: int = 2
    """Raise it when the export changes, so that stacks prepare it, and embed, again."""

    @property
    def fingerprint(self) -> str:
        """A digest of the weights' source and the input's normalisation, which both shape an embedding."""
        return digest(self.repository, self.revision, self.mean, self.std)


BACKBONES = {
    "dinov2-small": BackboneSpec(
        repository="facebook/dinov2-small",
        revision="ed25f3a31f01632728cabb09d1542f84ab7b0056",
        port="training.backbones.dinov2:dinov2_small",
        gflop=12.2,
        attention=0.1,
        patch=14,
    ),
    "dinov2-base": BackboneSpec(
        repository="facebook/dinov2-base",
        revision="f9e44c814b77203eaa57a6bdbbd535f21ede1415",
        port="training.backbones.dinov2:dinov2_base",
        gflop=46.3,
        attention=0.05,
        patch=14,
        patch_bulk=2,
    ),
    "resnet18": BackboneSpec(
        repository="timm/resnet18.a1_in1k",
        revision="491b427b45c94c7fb0e78b5474cc919aff584bbf",
        port="training.backbones.resnet:resnet18",
        gflop=3.6,
    ),
    "resnet50": BackboneSpec(
        repository="timm/resnet50.a1_in1k",
        revision="767268603ca0cb0bfe326fa87277f19c419566ef",
        port="training.backbones.resnet:resnet50",
        gflop=8.2,
    ),
    "mobilenetv3-large": BackboneSpec(
        repository="timm/mobilenetv3_large_100.ra_in1k",
        revision="96f46a1c52932f27492dff66c72378eb99b443a7",
        port="training.backbones.mobilenet:mobilenetv3_large",
        gflop=0.44,
    ),
}
# The backbone that a student is made of.
STUDENT = "mobilenetv3-large"


# Stacks hold caches of these four under keys that leave the fingerprint out. Never change them.
_RELEASED_FINGERPRINTS = {
    "dinov2-small": "a20b3d85db1559872b3b",
    "dinov2-base": "41e0e9270e3750e6ec7c",
    "resnet18": "ea523526f8541fe4aff9",
    "resnet50": "fb94537ba36898713beb",
}


def backbone_named(name: str) -> BackboneSpec:
    if name not in BACKBONES:
        raise InputError(f"There is no backbone called {name}. Choose from {', '.join(BACKBONES)}.")
    return BACKBONES[name]


class BackboneConfig(BaseModel):
    """A backbone configuration: a backbone and its input size. Train chooses the heads that read it."""

    model_config = ConfigDict(frozen=True)

    backbone: str = "dinov2-small"
    size: int = SIZE
    """The input's longer side."""
    rectangle: Annotated[tuple[int, int] | None, UNLESS_NONE] = None
    """The height and width of an input that is not square."""

    @classmethod
    def of(cls, backbone: str, size: Size) -> Self:
        height, width = (size, size) if isinstance(size, int) else size
        rectangle = None if height == width else (height, width)
        return cls(backbone=backbone, size=max(height, width), rectangle=rectangle)

    def __str__(self) -> str:
        return f"{self.backbone} at {' x '.join(map(str, (self.rectangle or [self.size])[::-1]))} px"

    @property
    def shape(self) -> tuple[int, int]:
        """The input's height and width."""
        return self.rectangle or (self.size, self.size)

    @property
    def outputs(self) -> tuple[str, ...]:
        return backbone_named(self.backbone).outputs

    @property
    def area(self) -> float:
        """As a multiple of the usual."""
        return math.prod(self.shape) / SIZE**2

    @property
    def gflop(self) -> float:
        backbone = backbone_named(self.backbone)
        return backbone.gflop * self.area * (1 + backbone.attention * (self.area - 1))

    def backbone_key(self, weights_etag: str = "") -> str:
        """Names the prepared backbone and its embeddings. The ETag is that of a user's own weights."""
        # Defaults are left out, so that a new field does not orphan what stacks have cached.
        shape = self.model_dump(include={"size", "rectangle"}, exclude_defaults=True)
        spec = backbone_named(self.backbone)
        if spec.fingerprint != _RELEASED_FINGERPRINTS.get(self.backbone):
            shape["fingerprint"] = spec.fingerprint
        return f"{self.backbone}-{digest(weights_etag, spec.edition, *shape.items())[:10]}"


DEFAULT_CONFIG = BackboneConfig()
