"""Chooses the stratified sample of images whose patch features are cached, and indexes those patches.

Every image's multi-layer `features` are cached, at about 9 kB. Its patches take 200 kB, so few keep those.
"""

import hashlib
import heapq
from collections import Counter, defaultdict
from collections.abc import Collection

from nestling.core.dataset.rows import Row
from nestling.core.dataset.splits import Span
from nestling.core.models.backbones import DEFAULT_CONFIG, BackboneConfig, backbone_named
from nestling.core.storage.documents import Document

MAX_IMAGES = 3000
# With more, the sample has too few images of each class to teach a head where to look.
MAX_CLASSES = 100
PATCHES_FILE = "patches.json"


class PatchIndex(Document):
    """`patches.json`: where the patches of a run's train and validation images lie, by the image's hash."""

    images: dict[str, Span]


def features_key(embeddings_key: str) -> str:
    return f"{embeddings_key.removesuffix('.npy')}.features.npy"


def max_patch_images(config: BackboneConfig) -> int:
    """The number of images whose patches are cached, which is lower where patches are bulkier."""
    return int(MAX_IMAGES / max(config.area * backbone_named(config.backbone).patch_bulk, 1))


def patch_sample(rows: Collection[Row], config: BackboneConfig = DEFAULT_CONFIG) -> set[str]:
    """The URIs whose patches are kept."""
    classes = {label for row in rows for label in row.labels}
    if "patches" not in config.outputs or len(classes) > MAX_CLASSES:
        return set()
    return balanced_sample(rows, max_patch_images(config))


def balanced_sample(rows: Collection[Row], room: int) -> set[str]:
    """The URIs of a class-balanced sample of up to `room` images. An image counts under its rarest label.

    They go by a hash, so as a dataset grows only new images join, and a retrain pays for no old one.
    """
    counts = Counter(label for row in rows for label in row.labels)
    by_class: dict[str, list[str]] = defaultdict(list)
    for row in rows:
        by_class[min(row.labels, key=counts.__getitem__, default="")].append(row.uri)
    sample: set[str] = set()
    for done, uris in enumerate(sorted(by_class.values(), key=len)):
        share = (room - len(sample)) // (len(by_class) - done)
        sample.update(heapq.nsmallest(share, uris, key=lambda uri: hashlib.sha256(uri.encode()).digest()))
    return sample
