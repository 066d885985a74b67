"""Each image's nearest neighbours by its features, without comparing all pairs."""

import math
from collections.abc import Iterator, Sequence

import faiss
import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigh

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
