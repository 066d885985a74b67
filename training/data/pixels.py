"""A split's images, read one at a time from the pixel shards."""

import posixpath
from array import array
from pathlib import Path

import numpy as np
from PIL import Image

from nestling.core.dataset.splits import DatasetRow, SplitName
from nestling.core.errors import NestlingError
from nestling.core.models.backbones import PROBE, Recipe
from nestling.serving.images import ImageError, Pixels, Preprocessing, decode, resize
from training.backbones.prepared import preprocessing_for
from training.data.examples import read_labels


class Images:
    """It holds 24 bytes and the label for each image. Any number of threads may read at once."""

    def __init__(self, dataset: Path, shards: Path, split: SplitName, recipe: Recipe = PROBE) -> None:
        self.preprocessing = preprocessing_for(recipe)
        numbers: dict[str, int] = {}
        table = array("q")
        with (dataset / f"{split}.jsonl").open("rb") as lines:
            for row in map(DatasetRow.model_validate_json, lines):
                shard = numbers.setdefault(row.pixels.shard, len(numbers))
                table.extend((shard, row.pixels.offset, row.pixels.length))
        self._table = np.asarray(table).reshape(-1, 3)
        self._shards = [shards / posixpath.basename(key) for key in numbers]
        self.labels, self.task = read_labels(dataset, split)

    def __len__(self) -> int:
        return len(self.labels)

    def image(self, index: int, size: int) -> Image.Image:
        shard, offset, length = self._table[index].tolist()
        try:
            with self._shards[shard].open("rb", buffering=0) as file:
                file.seek(offset)
                return decode(file.read(length), size)
        except (OSError, ImageError) as error:
            raise NestlingError(
                f"The cached shard {self._shards[shard].name} cannot be read: {error}. "
                "Run again with --force to rebuild it."
            ) from error

    def pixels(self, index: int, preprocessing: Preprocessing) -> Pixels:
        """Exactly as the endpoint will see it."""
        return resize(self.image(index, preprocessing.size), preprocessing)
