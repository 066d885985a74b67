"""Compares the heads and their blends out of fold, on train and validation alone, and keeps one."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Protocol

import numpy as np
from threadpoolctl import threadpool_limits

from nestling.core.models.selection import HeadName, HeadTrial, describe_heads
from nestling.serving.images import Floats
from nestling.serving.outputs import FEATURES
from training.data.examples import Labels
from training.heads.data import Data, Rows
from training.heads.ensemble import Blend, blend
from training.heads.lda import Means
from training.heads.linear import Part
from training.heads.patch import PatchHead
from training.heads.ridge import Blocks

# Heads are compared on this many images at most, or on those that have patches.
MAX_IMAGES = 6000
# In standard errors. A smaller difference in loss is noise, and a larger one is clear.
NOISE, CLEAR = 1.0, 2.0
# In images times classes.
_SMALL = 100_000

Heads = tuple[HeadName, ...]
# A model has one head at most on each of the backbone's outputs.
_ON_THE_EMBEDDING = {"probe", "means"}


class Candidate(Protocol):
    def out_of_fold(self, rows: Rows) -> Floats:
        """Logits for these rows, each from a head that never saw its family. It also settles its strength."""

    def fit(self, rows: Rows) -> Part: ...


@dataclass(frozen=True)
class Chosen:
    candidates: Mapping[HeadName, Candidate]
    blend: Blend
    rows: Rows
    """Those that the blend's logits are for."""
    why: str
    tried: list[HeadTrial]

    def fit(self, rows: Rows) -> list[Part]:
        fitted = (candidate.fit(rows) for candidate in self.candidates.values())
        first, *others = (part.times(gain) for part, gain in zip(fitted, self.blend.gains, strict=True))
        return [first.times(1, self.blend.offsets), *others]


def other_heads(data: Data, seed: int) -> dict[HeadName, Candidate]:
    """Those beside the probe that the data can train."""
    candidates: dict[HeadName, Candidate] = {}
    if FEATURES in data.vectors:
        # On a sample of a larger set it would win by an advantage that the whole set does not give it.
        if data.task.name == "single-label" and len(data.all) <= MAX_IMAGES:
            candidates["means"] = Means(data)
        candidates["blocks"] = Blocks(data)
    if len(np.unique(data.families[data.with_patches(data.train)])) > 1:
        candidates["patches"] = PatchHead(data, seed)
    return candidates


def choose(data: Data, candidates: Mapping[HeadName, Candidate], live: Heads = ()) -> Chosen:
    """`candidates` start with the simplest. `live` are the heads of the version that is live."""
    rows = data.with_patches(data.all) if "patches" in candidates else data.at_most(MAX_IMAGES, data.all)
    # NumPy and SciPy each have threads for BLAS, which spin on each other's cores between small products.
    with threadpool_limits(1 if len(rows) * data.classes < _SMALL else None, "blas"):
        return _choose(data, candidates, live, rows)


def _choose(data: Data, candidates: Mapping[HeadName, Candidate], live: Heads, rows: Rows) -> Chosen:
    labels, logits = data.labels[rows], {}
    for name, candidate in candidates.items():
        print(f"Trying {describe_heads([name])}", flush=True)
        logits[name] = candidate.out_of_fold(rows)
    blends = {
        heads: blend([logits[name] for name in heads], labels, data.task)
        for count in range(1, len(candidates) + 1)
        for heads in combinations(candidates, count)
        if not _ON_THE_EMBEDDING.issubset(heads)
    }
    tried = [
        HeadTrial(heads=list(heads), **data.task.score(each.logits, labels).model_dump())
        for heads, each in blends.items()
    ]
    heads, why = _decide(blends, data.families[rows], live)
    return Chosen({name: candidates[name] for name in heads}, blends[heads], rows, why, tried)


def _decide(blends: Mapping[Heads, Blend], families: Labels, live: Heads) -> tuple[Heads, str]:
    """By loss, since accuracy on a few hundred images moves in steps too coarse to choose by."""
    best = min(blends, key=lambda heads: blends[heads].loss)
    gaps = {heads: each.worse_than(blends[best], families) for heads, each in blends.items()}
    if len(blends) == 1:
        return best, "Nothing else was tried."
    close = [heads for heads, gap in gaps.items() if gap < NOISE]
    simplest = min(close, key=lambda heads: (len(heads), heads != next(iter(blends)), blends[heads].loss))
    if live in blends and live != simplest and gaps[live] < CLEAR:
        return live, "The live version has the same heads, and no others were clearly better."
    if simplest == best:
        return best, f"It did best of the {len(blends)} that were tried on held-out images."
    return (
        simplest,
        f"It is simpler than the best, {describe_heads(list(best))}, and the difference was within noise.",
    )
