"""Gathers the images of one object into a family, without letting likeness swallow a class.

No fixed distance can, since two solar cells are closer than two shots of one bird. So two images are linked
when they are much closer to each other than either is to its usual company.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import faiss
import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigh
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import minimum_spanning_tree

from nestling.core.dataset.splits import SPLITS

Floats = NDArray[np.float32]
Indices = NDArray[np.int64]

_WIDTH = 256
_SAMPLE = 2048
# A component is weak while it holds less than this many images' worth of the sample's variance.
_WEAK = 8
_CHUNK = 4096
_CELL = 256
_CELLS_SEARCHED = 16


def directions(parts: Sequence[Floats]) -> Floats:
    """A short unit vector for each row of the parts, which are read a chunk at a time and may lie on disk.

    A few strong components, such as class and lighting, would make strangers look close. Whitening turns
    those down. It leaves the weak ones alone, since raising them would part the shots of one object.
    """
    count = sum(map(len, parts))
    sample = np.concatenate([part[:: math.ceil(count / _SAMPLE)] for part in parts], dtype=np.float32)
    mean, spread = sample.mean(axis=0), sample.std(axis=0)
    spread = np.maximum(spread, max(0.05 * spread.mean(), 1e-6))
    sample = (sample - mean) / spread
    top = (max(len(sample) - _WIDTH, 0), len(sample) - 1)
    variances, axes = eigh(sample @ sample.T, subset_by_index=top)
    variances = np.maximum(variances, max(1e-4 * variances[-1], 1e-6))
    weak = _WEAK * float(np.einsum("nd,nd->", sample, sample)) / len(sample)
    projection = (sample / spread).T @ (axes / np.sqrt(variances * (variances + weak)))
    points, start = np.empty((count, len(variances)), np.float32), 0
    for part in parts:
        for chunk in _chunks(len(part)):
            rows = (part[chunk] - mean) @ projection
            lengths = np.linalg.norm(rows, axis=1, keepdims=True)
            points[start : (start := start + len(rows))] = rows / np.maximum(lengths, 1e-9)
    return points


def nearest(points: Floats, count: int) -> tuple[Floats, Indices]:
    """The cosine distance and row of each point's nearest others, in order. One that is missing is at 2."""
    width, cells = points.shape[1], len(points) // _CELL
    if cells <= _CELLS_SEARCHED:
        cells = 1
    index = faiss.IndexIVFFlat(faiss.IndexFlatIP(width), width, cells, faiss.METRIC_INNER_PRODUCT)
    index.nprobe, index.cp.min_points_per_centroid, index.cp.max_points_per_centroid = _CELLS_SEARCHED, 1, 32
    index.train(points)
    index.add(points)
    distances, rows = np.empty((len(points), count), np.float32), np.empty((len(points), count), np.int64)
    for chunk in _chunks(len(points)):
        cosines, found = index.search(points[chunk], count + 1)
        # Among equal points, a point's own row need not come first, or at all.
        itself = found == np.arange(len(points))[chunk, None]
        others = np.argsort(itself, axis=1, kind="stable")[:, :count]
        distances[chunk] = 1 - np.take_along_axis(cosines, others, axis=1).clip(-1, 1)
        rows[chunk] = np.take_along_axis(found, others, axis=1)
    return distances, rows


def _chunks(count: int) -> Iterator[slice]:
    return (slice(start, start + _CHUNK) for start in range(0, count, _CHUNK))


Classes = Sequence[Sequence[str]]
"""Each image's class, or its tags."""

_NEIGHBOURS = 15
# Relatives are within this share of the distance to their last neighbour.
_OF_NEIGHBOURS = 0.65
# In a large family the last neighbour is a relative too, so this share of the distance to the class will do.
_OF_CLASS = 0.3
# Strangers are sometimes just within reach, so one end of a link must have an image within this share of it.
_SURE = 0.7


class Link(NamedTuple):
    first: int
    second: int
    distance: float
    """As a share of the most that relatives may be apart."""


def relatives(parts: Sequence[Floats], classes: Classes) -> list[Link]:
    """The fewest links that join all relatives among the parts' rows, closest first."""
    count = len(classes)
    if count < 3:
        return []
    points = directions(parts)
    sizes, class_distances = _company(points, classes)
    distances, others = nearest(points, _NEIGHBOURS)
    # In a small class a far neighbour is of another class, beside which all of this one would look related.
    last = np.clip(sizes // 2, 1, _NEIGHBOURS) - 1
    reach = np.maximum(_OF_NEIGHBOURS * distances[np.arange(count), last], _OF_CLASS * class_distances)
    limits = np.minimum(reach[:, None], reach[others])
    sure = (distances < _SURE * limits).any(axis=1)
    first, rank = np.nonzero((distances < limits) & (others >= 0) & (sure[:, None] | sure[others]))
    # To SciPy a weight of 0 is no link, so each is raised by 1.
    weights = 1 + distances[first, rank] / limits[first, rank]
    forest = minimum_spanning_tree(coo_array((weights, (first, others[first, rank])), (count, count))).tocoo()
    order = np.lexsort((forest.col, forest.row, forest.data))
    return list(map(Link, *(column[order].tolist() for column in (forest.row, forest.col, forest.data - 1))))


def _company(points: Floats, classes: Classes) -> tuple[Indices, Floats]:
    """For each image, the size of its commonest class, and its mean distance to the others of that class."""
    sizes = Counter(name for names in classes for name in names)
    commonest = [max(names, key=sizes.__getitem__, default="") for names in classes]
    numbers = {name: number for number, name in enumerate(dict.fromkeys(commonest))}
    own = np.array([numbers[name] for name in commonest])
    members = csr_array((np.ones(len(own), np.float32), (own, np.arange(len(own)))))
    totals, counts = members @ points, np.bincount(own)[own]
    return counts, (counts - np.einsum("nd,nd->n", points, totals[own])) / np.maximum(counts - 1, 1)


class Families:
    """Disjoint sets of images, numbered as `classes` is. A family has the number of its lowest image."""

    def __init__(self, classes: Classes) -> None:
        self._classes = classes
        self._sizes = Counter(name for names in classes for name in names)
        self._family_counts = self._sizes.copy()
        self._parents = list(range(len(classes)))
        self._members: dict[int, Counter[str]] = {}
        self._grouped: set[int] = set()

    def of(self, image: int) -> int:
        parents = self._parents
        while parents[image] != image:
            parents[image] = image = parents[parents[image]]
        return image

    def tie(self, images: Sequence[int], *, grouped: bool) -> None:
        """Makes one family of images that are known to belong together."""
        for image in images[1:]:
            self.join(images[0], image)
        if grouped:
            self._grouped.add(self.of(images[0]))

    def are_strangers(self, first: int, second: int) -> bool:
        """Whether their groups differ, which is a person's word that they show different objects."""
        first, second = self.of(first), self.of(second)
        return first != second and first in self._grouped and second in self._grouped

    def swallowed(self, first: int, second: int) -> str | None:
        """A class that joining their families would give over half to one, or leave too few to split."""
        ours, theirs = self._counts(self.of(first)), self._counts(self.of(second))
        for name in sorted(ours.keys() & theirs.keys()):
            if ours[name] + theirs[name] > self._sizes[name] / 2 or self._family_counts[name] <= len(SPLITS):
                return name
        return None

    def join(self, first: int, second: int) -> None:
        low, high = sorted((self.of(first), self.of(second)))
        if low != high:
            ours, theirs = self._counts(low), self._counts(high)
            self._family_counts.subtract(ours.keys() & theirs.keys())
            self._members.pop(high, None)
            self._members[low], self._parents[high] = ours + theirs, low
            if high in self._grouped:
                self._grouped.add(low)

    def _counts(self, family: int) -> Counter[str]:
        return self._members.get(family) or Counter(self._classes[family])


def families_of(vectors: Floats, classes: Classes, groups: Sequence[str | None] | None = None) -> Indices:
    """A family's number for each row of a set that is not being split."""
    families = Families(classes)
    members: dict[str, list[int]] = {}
    for image, group in enumerate(groups or ()):
        if group:
            members.setdefault(group, []).append(image)
    for images in members.values():
        families.tie(images, grouped=True)
    return _joined(families, [vectors], classes)


def has_relative(new: Floats, known: Floats, classes: Classes) -> NDArray[np.bool_]:
    """Whether each row of `new` has a relative in `known`. `classes` has those of `new`, then of `known`."""
    numbers = _joined(Families(classes), [new, known], classes)
    return np.isin(numbers[: len(new)], numbers[len(new) :])


def _joined(families: Families, parts: Sequence[Floats], classes: Classes) -> Indices:
    for first, second, _ in relatives(parts, classes):
        if not (families.are_strangers(first, second) or families.swallowed(first, second)):
            families.join(first, second)
    return np.array([families.of(image) for image in range(len(classes))], np.int64)
