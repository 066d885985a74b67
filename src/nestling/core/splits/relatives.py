"""Decides which images show one object: other shots of it, frames of one video, flips, turns and crops.

No fixed distance can, since two solar cells are closer than two shots of one bird. So two images are linked
when they are much closer to each other than either is to its usual company.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import minimum_spanning_tree

from nestling.core.splits.neighbours import Floats, Indices, directions, nearest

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
