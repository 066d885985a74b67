"""Finds families, the sets of images of one object, by single-linkage clustering of a similarity graph.

No fixed distance can link the right images, since two solar cells are closer than two shots of one bird. So
the threshold is local: two images are relatives when they are much closer to each other than either is to
its other nearest neighbours. Clustering obeys must-link and cannot-link constraints, and a cap on size.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import faiss
import numpy as np
from scipy.linalg import eigh
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import minimum_spanning_tree

from nestling.analysis.arrays import Floats, Indices, Mask
from nestling.core.dataset.splits import SPLITS

ImageClasses = Sequence[Sequence[str]]
"""The names of each image's classes."""

_PCA_WIDTH, _PCA_SAMPLE = 256, 2048
# Whitening spares a component that holds less than this many images' worth of the sample's variance.
_WEAK_COMPONENT = 8
_BATCH = 4096
_IVF_CELL_SIZE, _IVF_PROBES = 256, 16
_NEIGHBOURS = 15
# An image's radius, within which its relatives lie, is this share of the distance to its last neighbour.
_NEIGHBOUR_RATIO = 0.65
# In a large family the last neighbour is a relative too, so this share of the distance to the class will do.
_CLASS_RATIO = 0.3
# Unrelated images are sometimes just inside the radius, so one end of an edge needs an image this far inside.
_CORE_RATIO = 0.7


class Edge(NamedTuple):
    first: int
    second: int
    distance: float
    """From 0 to 1, as a share of the most that these two images may be apart."""


def similarity_graph(parts: Sequence[Floats], classes: ImageClasses) -> list[Edge]:
    """The minimum spanning forest of the nearest-neighbour graph of relatives, shortest edge first.

    Each part has shape (images, width), and may lie on disk. Images are numbered through all the parts.
    """
    count = len(classes)
    if count < 3:
        return []
    points = _whiten(parts)
    class_sizes, class_distances = _class_statistics(points, classes)
    distances, neighbours = _nearest_neighbours(points)
    # In a small class a far neighbour is of another class, beside which all of this one would look related.
    last = np.clip(class_sizes // 2, 1, _NEIGHBOURS) - 1
    radius = np.maximum(_NEIGHBOUR_RATIO * distances[np.arange(count), last], _CLASS_RATIO * class_distances)
    limits = np.minimum(radius[:, None], radius[neighbours])
    is_core = (distances < _CORE_RATIO * limits).any(axis=1)
    is_edge = (distances < limits) & (neighbours >= 0) & (is_core[:, None] | is_core[neighbours])
    # To SciPy a weight of 0 is no edge, so each is raised by 1.
    weights = 1 + distances[is_edge] / limits[is_edge]
    graph = coo_array((weights, (np.nonzero(is_edge)[0], neighbours[is_edge])), (count, count))
    forest = minimum_spanning_tree(graph).tocoo()
    order = np.lexsort((forest.col, forest.row, forest.data))
    return list(map(Edge, *(column[order].tolist() for column in (forest.row, forest.col, forest.data - 1))))


def _whiten(parts: Sequence[Floats]) -> Floats:
    """Regularised PCA whitening, fitted on a sample. Gives unit rows of shape (images, at most _PCA_WIDTH).

    A few strong components, such as class and lighting, would make unrelated images look close, so they are
    turned down. scikit-learn's whitening would also raise the weak ones, which parts the shots of one object.
    """
    count = sum(map(len, parts))
    sample = np.concatenate([part[:: math.ceil(count / _PCA_SAMPLE)] for part in parts], dtype=np.float32)
    mean, std = sample.mean(axis=0), sample.std(axis=0)
    std = np.maximum(std, max(0.05 * std.mean(), 1e-6))
    sample = (sample - mean) / std
    strongest = (max(len(sample) - _PCA_WIDTH, 0), len(sample) - 1)
    variances, components = eigh(sample @ sample.T, subset_by_index=strongest)
    variances = np.maximum(variances, max(1e-4 * variances[-1], 1e-6))
    shrinkage = _WEAK_COMPONENT * float(np.einsum("nd,nd->", sample, sample)) / len(sample)
    projection = (sample / std).T @ (components / np.sqrt(variances * (variances + shrinkage)))
    points, start = np.empty((count, len(variances)), np.float32), 0
    for part in parts:
        for batch in _batches(len(part)):
            rows = (part[batch] - mean) @ projection
            norms = np.linalg.norm(rows, axis=1, keepdims=True)
            points[start : (start := start + len(rows))] = rows / np.maximum(norms, 1e-9)
    return points


def _nearest_neighbours(points: Floats) -> tuple[Floats, Indices]:
    """Cosine distances and rows, each of shape (images, _NEIGHBOURS). A missing neighbour is -1, at 2."""
    width, cells = points.shape[1], len(points) // _IVF_CELL_SIZE
    if cells <= _IVF_PROBES:
        cells = 1
    index = faiss.IndexIVFFlat(faiss.IndexFlatIP(width), width, cells, faiss.METRIC_INNER_PRODUCT)
    index.nprobe, index.cp.min_points_per_centroid, index.cp.max_points_per_centroid = _IVF_PROBES, 1, 32
    index.train(points)
    index.add(points)
    shape = len(points), _NEIGHBOURS
    distances, neighbours = np.empty(shape, np.float32), np.empty(shape, np.intp)
    for batch in _batches(len(points)):
        cosines, found = index.search(points[batch], _NEIGHBOURS + 1)
        # Among equal points, a point's own row need not come first, or at all.
        itself = found == np.arange(len(points))[batch, None]
        others = np.argsort(itself, axis=1, kind="stable")[:, :_NEIGHBOURS]
        distances[batch] = 1 - np.take_along_axis(cosines, others, axis=1).clip(-1, 1)
        neighbours[batch] = np.take_along_axis(found, others, axis=1)
    return distances, neighbours


def _batches(count: int) -> Iterator[slice]:
    return (slice(start, start + _BATCH) for start in range(0, count, _BATCH))


def _class_statistics(points: Floats, classes: ImageClasses) -> tuple[Indices, Floats]:
    """For each image, the size of its commonest class, and its mean cosine distance to the rest of it."""
    sizes = Counter(name for names in classes for name in names)
    commonest = [max(names, key=sizes.__getitem__, default="") for names in classes]
    numbers = {name: number for number, name in enumerate(dict.fromkeys(commonest))}
    own = np.array([numbers[name] for name in commonest])
    membership = csr_array((np.ones(len(own), np.float32), (own, np.arange(len(own)))))
    sums, counts = membership @ points, np.bincount(own)[own]
    return counts, (counts - np.einsum("nd,nd->n", points, sums[own])) / np.maximum(counts - 1, 1)


class Families:
    """A union-find over images, which counts each family's classes. A family's number is its lowest image."""

    def __init__(self, classes: ImageClasses) -> None:
        self._classes = classes
        self._class_sizes = Counter(name for names in classes for name in names)
        self._families_per_class = self._class_sizes.copy()
        self._parents = list(range(len(classes)))
        self._class_counts: dict[int, Counter[str]] = {}
        self._with_group: set[int] = set()

    def find(self, image: int) -> int:
        parents = self._parents
        while parents[image] != image:
            parents[image] = image = parents[parents[image]]
        return image

    def union(self, first: int, second: int) -> None:
        kept, merged = sorted((self.find(first), self.find(second)))
        if kept != merged:
            kept_counts, merged_counts = self._counts(kept), self._counts(merged)
            self._families_per_class.subtract(kept_counts.keys() & merged_counts.keys())
            self._class_counts.pop(merged, None)
            self._class_counts[kept], self._parents[merged] = kept_counts + merged_counts, kept
            if merged in self._with_group:
                self._with_group.add(kept)

    def must_link(self, images: Sequence[int], *, has_group: bool) -> None:
        """Makes one family of images that are known to belong together."""
        for image in images[1:]:
            self.union(images[0], image)
        if has_group:
            self._with_group.add(self.find(images[0]))

    def cannot_link(self, first: int, second: int) -> bool:
        """Whether their declared groups differ, which is a person's word that they show different objects."""
        first, second = self.find(first), self.find(second)
        return first != second and first in self._with_group and second in self._with_group

    def class_over_cap(self, first: int, second: int) -> str | None:
        """A class of which the joined family would hold over half, or leave too few families to split."""
        first_counts, second_counts = self._counts(self.find(first)), self._counts(self.find(second))
        for name in sorted(first_counts.keys() & second_counts.keys()):
            over_half = first_counts[name] + second_counts[name] > self._class_sizes[name] / 2
            if over_half or self._families_per_class[name] <= len(SPLITS):
                return name
        return None

    def _counts(self, family: int) -> Counter[str]:
        return self._class_counts.get(family) or Counter(self._classes[family])


def families_of(vectors: Floats, classes: ImageClasses, groups: Sequence[str | None] = ()) -> Indices:
    """Each image's family number, in a set that is not being split. `vectors` has shape (images, width)."""
    return _cluster([vectors], classes, groups)


def has_relative(new: Floats, known: Floats, classes: ImageClasses) -> Mask:
    """Whether each row of `new` has a relative in `known`. `classes` has those of `new`, then of `known`."""
    numbers = _cluster([new, known], classes, ())
    return np.isin(numbers[: len(new)], numbers[len(new) :])


def _cluster(parts: Sequence[Floats], classes: ImageClasses, groups: Sequence[str | None]) -> Indices:
    families, members = Families(classes), defaultdict(list)
    for image, group in enumerate(groups):
        if group:
            members[group].append(image)
    for images in members.values():
        families.must_link(images, has_group=True)
    for first, second, _ in similarity_graph(parts, classes):
        if not (families.cannot_link(first, second) or families.class_over_cap(first, second)):
            families.union(first, second)
    return np.array([families.find(image) for image in range(len(classes))], np.intp)
