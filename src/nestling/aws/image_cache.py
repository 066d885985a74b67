"""The content-addressed cache that Process appends to, shared by all of a stack's projects.

Four tables, each a set of immutable shards: sources say which bytes a (URI, ETag) holds, images say where
those bytes' pixels lie, embeddings hold one backbone's vectors for them, and patches hold its vector for
every place in a sample of them. A large image is kept only at the size that it was processed for, so each
size has tables of its own. So has each pixel range, since deep images are kept in eight bits.

A shard that has lost a file, or whose table is damaged, counts as absent, so its images are processed again.
So does a TIFF in a shard from before tifffile. Where several shards have an image, the last by name wins.
"""

import copy
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from operator import attrgetter
from typing import Self, TypeVar

from nestling.aws.bucket import Bucket
from nestling.aws.shard_index import ShardIndex
from nestling.core.dataset.patches import features_key
from nestling.core.dataset.pixel_range import Range
from nestling.core.dataset.rows import Row
from nestling.core.dataset.splits import Span
from nestling.core.errors import NotFoundError
from nestling.core.labels.locating import looks_like_image
from nestling.core.models.backbones import SIZE, Size
from nestling.core.runs.run import Plan
from nestling.core.storage import released
from nestling.core.storage.archives import digest
from nestling.core.storage.formats import DamagedError

# Raise it when decoding, resizing or fingerprinting changes, so that old shards are no longer read.
RECIPE = 1
_TABLE = ".jsonl.gz"
# Up to this many shards are looked for by name, which is quicker than listing a large cache.
_FEW_SHARDS = 32
_SHA256 = attrgetter("sha256")
Line = TypeVar("Line")


@dataclass(slots=True)
class Source:
    uri: str
    etag: str
    sha256: str
    problem: str = ""
    """Why these bytes are no usable image."""


@dataclass(slots=True)
class StoredImage:
    sha256: str
    pixels: Span
    thumbnail: Span
    fingerprint: str
    """Base64."""


@dataclass(slots=True)
class StoredPatches:
    sha256: str
    span: Span
    """Of float16 values, a patch after another: the last block's, then for a detector an earlier one's."""


def new_shard_name() -> str:
    return released.TIFFFILE_SHARDS + uuid.uuid4().hex[1:]


class ImageCache:
    def __init__(
        self,
        bucket: Bucket,
        backbone_key: str,
        size: Size = SIZE,
        pixel_range: Range | None = None,
        indexes: dict[str, ShardIndex] | None = None,
        has_features: bool = True,
        for_detector: bool = False,
    ) -> None:
        """Caches that are given the same `indexes` read each index once between them."""
        self._bucket, self._indexes = bucket, {} if indexes is None else indexes
        self._shards: Collection[str] | None = None
        self._misread: dict[str, set[str]] = {}
        # The usual size goes unnamed, since stacks already hold shards under that prefix.
        sides = size if isinstance(size, int) else "{1}x{0}".format(*size)
        root = f"cache/recipe-{RECIPE}{'' if size == SIZE else f'-{sides}px'}"
        root += f"-range-{digest(*map(float, pixel_range))[:10]}/" if pixel_range else "/"
        self._index_key = f"{root}index.gz"
        self._sources, self.pixels_prefix = f"{root}sources/", f"{root}images/"
        self._embeddings = f"{root}embeddings/{backbone_key}/"
        self.patches_prefix = f"{root}patches/{backbone_key}{'-two-blocks' if for_detector else ''}/"
        self._suffixes = {
            self._sources: [],
            self.pixels_prefix: [".tar"],
            self._embeddings: [".npy", features_key(".npy")] if has_features else [".npy"],
            self.patches_prefix: [".f16"],
        }

    @classmethod
    def of(
        cls,
        bucket: Bucket,
        plan: Plan,
        pixel_range: Range | None = None,
        indexes: dict[str, ShardIndex] | None = None,
    ) -> Self:
        config = plan.backbone_config
        size, has_features = config.rectangle or config.size, "features" in config.outputs
        return cls(bucket, plan.backbone_key, size, pixel_range, indexes, has_features, bool(plan.normal))

    @property
    def index(self) -> ShardIndex:
        if self._index_key not in self._indexes:
            self._indexes[self._index_key] = ShardIndex(self._bucket, self._index_key, self._list_shards)
        return self._indexes[self._index_key]

    def about(self, names: Iterable[str]) -> Self:
        """The part of the cache that has all that is known of these URIs or hashes, and may have more."""
        return self.within(self.index.shards_of(names))

    def within(self, shards: Collection[str] | None) -> Self:
        part = copy.copy(self)
        part._shards = shards
        return part

    def update_index(self) -> None:
        def names_in(shard: str) -> Iterator[str]:
            for source in self._read(f"{self._sources}{shard}{_TABLE}", Source):
                yield from (source.uri, source.sha256)

        self.index.catch_up(names_in)

    def sources(self, rows: Collection[Row]) -> dict[str, Source]:
        """What is known of these rows' images as they are now, by URI."""
        etags = {row.uri: row.etag for row in rows}
        listed = self.about(etags)._scan(self._sources, Source, _SHA256)
        known = (s for s in listed if not s.problem.startswith(released.UNREADABLE_FORMAT))
        return {s.uri: s for s in known if etags.get(s.uri) == s.etag}

    def images(self) -> Iterator[StoredImage]:
        return self._scan(self.pixels_prefix, StoredImage, _SHA256)

    def images_of(self, hashes: Iterable[str]) -> dict[str, StoredImage]:
        """The cached images among these, by hash. An old version's TIFFs may be as its own run read them."""
        wanted = set(hashes)
        tables = self.about(wanted)._tables(self.pixels_prefix)
        return {i.sha256: i for key in tables for i in self._read(key, StoredImage) if i.sha256 in wanted}

    def embedded(self) -> set[str]:
        return set(self._scan(self._embeddings, str, str))

    def embedding_shards(self) -> Iterator[tuple[str, list[str]]]:
        """Each array's key, with the hash of the image in each of its rows. The winning shard is first."""
        for key in reversed(list(self._tables(self._embeddings))):
            yield f"{key.removesuffix(_TABLE)}.npy", self._read(key, str)

    def patches(self) -> dict[str, Span]:
        """Where each image's patches lie, by its hash."""
        return {line.sha256: line.span for line in self._scan(self.patches_prefix, StoredPatches, _SHA256)}

    def unprocessed(self, rows: Collection[Row], sample: Collection[str] = ()) -> list[Row]:
        """The rows whose pixels or embedding the cache lacks. The URIs in `sample` need their patches too."""
        sources = self.sources(rows)
        part = self.about(source.sha256 for source in sources.values())
        vectors = part.embedded()
        embedded = {image.sha256 for image in part.images() if image.sha256 in vectors}
        whole = embedded & part.patches().keys() if sample else embedded
        done = {
            uri
            for uri, source in sources.items()
            if source.problem or source.sha256 in (whole if uri in sample else embedded)
        }
        return [row for row in rows if row.uri not in done]

    def has_more_shards_than(self, count: int) -> bool:
        """Counts the shards that the index does not cover, which every run must read."""
        return len(self.index.uncovered) > count

    def pixels_key(self, shard: str) -> str:
        return f"{self.pixels_prefix}{shard}.tar"

    def add_images(self, shard: str, archive: bytes, images: list[StoredImage]) -> None:
        self._bucket.put(self.pixels_key(shard), archive)
        self._bucket.write_lines(f"{self.pixels_prefix}{shard}{_TABLE}", StoredImage, images)

    def add_embeddings(self, shard: str, array: bytes, hashes: list[str], features: bytes = b"") -> None:
        self._bucket.put(f"{self._embeddings}{shard}.npy", array)
        if features:
            self._bucket.put(features_key(f"{self._embeddings}{shard}.npy"), features)
        self._bucket.write_lines(f"{self._embeddings}{shard}{_TABLE}", str, hashes)

    def add_patches(self, shard: str, patches: Mapping[str, bytes]) -> None:
        key, lines, offset = f"{self.patches_prefix}{shard}.f16", [], 0
        for sha256, values in patches.items():
            lines.append(StoredPatches(sha256, Span(shard=key, offset=offset, length=len(values))))
            offset += len(values)
        self._bucket.put(key, b"".join(patches.values()))
        self._bucket.write_lines(f"{self.patches_prefix}{shard}{_TABLE}", StoredPatches, lines)

    def add_sources(self, shard: str, sources: list[Source]) -> None:
        """Call it last: a source promises that its pixels are stored."""
        self._bucket.write_lines(f"{self._sources}{shard}{_TABLE}", Source, sources)
        self.index.uncovered.add(shard)

    def _list_shards(self) -> Iterator[str]:
        tables = self.within(None)._tables(self._sources)
        return (key.removeprefix(self._sources).removesuffix(_TABLE) for key in tables)

    def _tables(self, prefix: str) -> Iterator[str]:
        wanted = self._shards
        few = wanted is not None and len(wanted) <= _FEW_SHARDS
        starts = [f"{prefix}{shard}." for shard in wanted or ()] if few else [prefix]
        keys = {key for start in starts for key in self._bucket.keys(start)}
        for shard in sorted(key.removesuffix(_TABLE) for key in keys if key.endswith(_TABLE)):
            whole = all(shard + suffix in keys for suffix in self._suffixes[prefix])
            if whole and (wanted is None or shard.removeprefix(prefix) in wanted):
                yield shard + _TABLE

    def _scan(self, prefix: str, kind: type[Line], sha256: Callable[[Line], str]) -> Iterator[Line]:
        for key in self._tables(prefix):
            misread = self._misread_in(key.removeprefix(prefix))
            yield from (line for line in self._read(key, kind) if sha256(line) not in misread)

    def _misread_in(self, table: str) -> set[str]:
        """The hashes of what may be TIFFs, in a shard from before tifffile. Only their names are known."""
        if not table.startswith(released.TIFFFILE_SHARDS) and table not in self._misread:
            self._misread[table] = {
                source.sha256
                for source in self._read(self._sources + table, Source)
                if source.uri.lower().endswith((".tif", ".tiff")) or not looks_like_image(source.uri)
            }
        return self._misread.get(table, set())

    def _read(self, key: str, kind: type[Line]) -> list[Line]:
        with suppress(NotFoundError, DamagedError):
            return list(self._bucket.read_lines(key, kind))
        return []
