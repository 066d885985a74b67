"""Opens a training job's channels as one set."""

import math
import posixpath
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nestling.core.dataset.patches import PATCHES_FILE, PatchIndex, features_key
from nestling.core.dataset.splits import DatasetRow, SplitName
from nestling.core.errors import NestlingError
from nestling.serving.outputs import EMBEDDING, FEATURES
from training.export.graph import patch_shape
from training.fit.channels import Channels
from training.fit.host import channel, has_channel
from training.heads.data import Data

_SPLITS: tuple[SplitName, ...] = ("train", "validation")


def read_data(channels: Channels) -> Data:
    """A dataset with no features or patches, as the first release wrote, gives just its embeddings."""
    folder, hashes, families = channel("dataset"), list[str](), list[int]()
    for split in _SPLITS:
        with (folder / f"{split}.jsonl").open("rb") as lines:
            for row in map(DatasetRow.model_validate_json, lines):
                hashes.append(row.sha256)
                families.append(-len(hashes) if row.family is None else row.family)
    vectors = {EMBEDDING: (channels.train.embeddings, channels.validation.embeddings)}
    train, validation = (folder / features_key(f"{split}.npy") for split in _SPLITS)
    if train.exists():
        vectors[FEATURES] = (np.load(train, mmap_mode="r"), np.load(validation, mmap_mode="r"))
    return Data(
        task=channels.task,
        classes=len(channels.dataset.classes),
        labels=np.concatenate([channels.train.labels, channels.validation.labels]),
        families=np.array(families),
        vectors=vectors,
        patches=_patches(folder / PATCHES_FILE, hashes, channels.backbone_graph),
    )


def _patches(index: Path, hashes: Sequence[str], graph: Path) -> dict[int, NDArray[np.float16]]:
    if not has_channel("patches"):
        return {}
    spans, shape = PatchIndex.model_validate_json(index.read_bytes()).images, patch_shape(graph)
    try:
        shards = {
            key: np.memmap(channel("patches") / posixpath.basename(key), np.float16, "r").reshape(-1, *shape)
            for key in {span.shard for span in spans.values()}
        }
        return {
            row: shards[span.shard][span.offset // (2 * math.prod(shape))]
            for row, sha256 in enumerate(hashes)
            if (span := spans.get(sha256))
        }
    except (OSError, ValueError, IndexError) as error:
        raise NestlingError(f"The cached patches cannot be read: {error}. Run again with --force.") from error
