"""Stratified sampling."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def stratified_sample(strata: NDArray[Any], count: int, seed: int = 0) -> NDArray[np.intp]:
    """Up to `count` row numbers, in rising order, with equally many from each stratum that has enough.

    `strata` has shape (rows,). scikit-learn's stratified samples are proportional, so they lose rare classes.
    """
    order = np.random.default_rng(seed).permutation(len(strata))
    grouped = order[np.argsort(strata[order], kind="stable")]
    rank_in_stratum = np.arange(len(strata)) - np.searchsorted(strata[grouped], strata[grouped])
    return np.sort(grouped[np.argsort(rank_in_stratum, kind="stable")[:count]])
