"""Choosing which images a person should label next."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from nestling.analysis.drift.images import Directions, Floats, Indices, Marks

Look = Callable[[Indices], Floats]
Kind = Literal["new", "unknown", "unsure", "random"]

# Only images that were drawn at random can be tested on, and one in ten is.
RANDOM_ONE_IN = 10
# The varied ones are found among this many times as many unsure ones.
_SHORTLIST = 3
_MOST_UNKNOWNS = 2000
# With fewer neighbours that are unknown too, an unknown image is an oddity and no class.
_GROUP = 5
_COMPANY = 4000
_ROUNDS = 10


class Pick(NamedTuple):
    row: int
    kind: Kind


def margins(probabilities: Floats, thresholds: tuple[float, ...] | None = None) -> Floats:
    """How far each answer is from being another. For tags, that is the tag nearest to its threshold."""
    if thresholds is not None:
        edges = np.array(thresholds, np.float32).clip(1e-6, 1 - 1e-6)
        room = np.where(probabilities >= edges, 1 - edges, edges)
        return np.asarray((np.abs(probabilities - edges) / room).min(axis=1))
    top = np.partition(probabilities, -2, axis=1)
    return np.asarray(top[:, -1] - top[:, -2])


def pick(
    embeddings: Floats, margin: Floats, unknown: Marks, among: Indices, count: int, seed: int = 0
) -> list[Pick]:
    """The unknown first, then the unsure, then the random. Only a few rows of `embeddings` are read."""
    rng = np.random.default_rng(seed)
    order, count = rng.permutation(among), min(count, len(among))
    if not count:
        return []
    directions = Directions(embeddings[order[:_COMPANY]])

    def look(rows: Indices) -> Floats:
        return directions(embeddings[rows])

    # They are drawn before any other is taken, or they would be a sample of the easy ones.
    drawn, rest = np.split(order, [count // RANDOM_ONE_IN])
    wanted = count - len(drawn)
    strange = rest[unknown[rest]][:_MOST_UNKNOWNS]
    grouped = _in_groups(look, strange, unknown, rest[:_COMPANY])
    new = _varied(look, strange[grouped], wanted // 2, rng)
    rest = rest[~np.isin(rest, new)]
    odd = _varied(look, strange[~grouped], wanted // 10, rng)
    rest = rest[~np.isin(rest, odd)]
    wanted -= len(new) + len(odd)
    shortlist = rest[np.argsort(margin[rest], kind="stable")[: _SHORTLIST * wanted]]
    unsure = _varied(look, shortlist, wanted, rng)
    parts: dict[Kind, Indices] = {"new": new, "unknown": odd, "unsure": unsure, "random": drawn}
    return [Pick(int(row), kind) for kind, rows in parts.items() for row in rows]


def _in_groups(look: Look, strange: Indices, unknown: Marks, company: Indices) -> Marks:
    """Whether most of each unknown image's nearest neighbours are unknown too."""
    if len(strange) < _GROUP:
        return np.zeros(len(strange), bool)
    rows = np.concatenate([strange, company[~unknown[company]]])
    points = look(rows)
    cosines = points[: len(strange)] @ points.T
    nearest = np.argpartition(-cosines, _GROUP - 1, axis=1)[:, :_GROUP]
    return np.asarray((nearest < len(strange)).sum(axis=1) >= _GROUP - 1)


def _varied(look: Look, rows: Indices, count: int, rng: np.random.Generator) -> Indices:
    """One from each of `count` k-means clusters: its most typical, as the least sure is often an oddity."""
    if len(rows) <= count or not count:
        return rows[:count]
    points = look(rows)
    centres = points[_spread_out(points, count, rng)]
    for _ in range(_ROUNDS):
        cluster = (points @ centres.T).argmax(axis=1)
        totals = 1e-3 * centres
        np.add.at(totals, cluster, points)
        centres = totals / np.maximum(np.linalg.norm(totals, axis=1, keepdims=True), 1e-12)
    rank = -np.einsum("nd,nd->n", points, centres[cluster])
    order = np.argsort(rank, kind="stable")
    is_first = np.zeros(len(order), bool)
    is_first[np.unique(cluster[order], return_index=True)[1]] = True
    # A cluster can end up empty, and the next in rank then takes its place.
    return np.asarray(rows[order[np.argsort(~is_first, kind="stable")[:count]]])


def _spread_out(points: Floats, count: int, rng: np.random.Generator) -> list[int]:
    """The k-means++ start."""
    chosen, distances = [], np.ones(len(points))
    for _ in range(count):
        chosen.append(int(rng.choice(len(points), p=distances / distances.sum())))
        distances = np.minimum(distances, np.maximum(1 - points @ points[chosen[-1]], 1e-9))
    return chosen
