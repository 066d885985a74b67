"""The detector: a memory of a dataset's good patches, with its threshold."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from nestling.analysis.arrays import Floats, Indices
from nestling.analysis.patch_memory import PatchMemory, conformal_threshold, fit_memory
from nestling.core.errors import InputError
from nestling.core.models.backbones import BackboneConfig
from nestling.serving.calibration import DetectorCard
from nestling.serving.heatmaps import patch_grid
from nestling.serving.postprocessing import unit_rows
from training.heads.data import FeatureSet

MAX_BYTES = 24_000_000
# Of the backbone's arithmetic, which is what searching the memory adds to an answer.
MAX_COST = 0.15
_NOVELTY_IMAGES, _NOVELTY_COST = 1000, 0.03
# Where there are no defects to calibrate on, a typical good image gets odds of about 1 to 50.
_TYPICAL_LOG_ODDS = -4


@dataclass(frozen=True)
class Detector:
    memory: PatchMemory
    blocks: int
    """How many of the backbone's blocks it reads."""
    threshold: float
    rate: float
    """The false-alarm rate that can be promised."""
    families: int
    rows: Indices
    """Those that have patches, good or not."""
    scores: Floats
    """For `rows`, each from a memory that lacks its family."""
    suspects: Indices
    """The good rows that look defective, the worst first. The memory has nothing of them."""

    @property
    def gain(self) -> float:
        return -_TYPICAL_LOG_ODDS / self.card(None).margin

    def logits(self, scores: Floats) -> Floats:
        """The log odds of an anomaly, which are 0 at the threshold."""
        return (self.gain * (scores - self.threshold)).astype(np.float32)

    def card(self, normal: str | None) -> DetectorCard:
        return DetectorCard(normal, self.threshold, self.rate, self.families)


def fit_detector(
    data: FeatureSet,
    good: Indices,
    config: BackboneConfig,
    rate: float,
    seed: int = 0,
    *,
    cost: float = MAX_COST,
    screen: bool = True,
) -> Detector:
    """Remembers the `good` rows, and flags about `rate` of new ones. Other rows are only scored."""
    rows = data.with_patches(data.all)
    is_good, families = np.isin(rows, good), data.families[rows].astype(np.intp)
    if is_good.sum() < 2:
        raise InputError("A detector needs two or more good images outside the test split. Add some.")

    def describe(at: int) -> Floats:
        return descriptors(data.levels(int(rows[at])), config.shape)

    patches, width = describe(0).shape
    centroids = min(MAX_BYTES // (4 * width), int(cost * config.gflop * 1e9 / (2 * patches * width)))
    fitted = fit_memory(describe, families, is_good, centroids, seed, screen)
    scores, outliers = fitted.scores, fitted.outliers
    threshold, promised = conformal_threshold(scores[is_good], families[is_good], outliers[is_good], rate)
    suspects = rows[outliers][np.argsort(-scores[outliers])]
    blocks, count = len(data.levels(int(rows[0]))), len(set(families[is_good]))
    return Detector(fitted.memory, blocks, threshold, promised, count, rows, scores, suspects)


def fit_novelty_detector(data: FeatureSet, config: BackboneConfig, rate: float, seed: int = 0) -> Detector:
    """A small memory of every class, to mark unknown images. A rare class must not be screened out of it."""
    rows = data.stratified_sample(data.with_patches(data.all), _NOVELTY_IMAGES, seed)
    sample = replace(data, patches={row: data.patches[row] for row in rows.tolist()})
    return fit_detector(sample, rows, config, rate, seed, cost=_NOVELTY_COST, screen=False)


def descriptors(levels: Sequence[NDArray[np.floating]], shape: tuple[int, int]) -> Floats:
    """Joins some blocks' patches, each of shape (patches, width), into unit vectors on the finest grid."""
    most = max(map(len, levels))
    joined = np.concatenate([unit_rows(each)[upsampling(len(each), most, shape)] for each in levels], axis=1)
    return np.asarray(joined / np.float32(math.sqrt(len(levels))))


def upsampling(coarse: int, fine: int, shape: tuple[int, int]) -> Indices:
    """For each of `fine` patches on an input of this shape, the one of `coarse` patches that covers it."""
    (rows, columns), (fine_rows, fine_columns) = patch_grid(coarse, shape), patch_grid(fine, shape)
    row, column = np.divmod(np.arange(fine), fine_columns)
    return np.asarray(row * rows // fine_rows * columns + column * columns // fine_columns, np.intp)
