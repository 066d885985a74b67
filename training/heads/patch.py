"""One linear layer on every patch, for classes that show in a small part of the image."""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial, reduce

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from nestling.serving.images import Floats
from nestling.serving.outputs import PATCHES
from nestling.serving.sessions import cores
from training.data.examples import standardisation
from training.heads.data import Data, Rows
from training.heads.linear import Part

EPOCHS = 12
FEWEST_STEPS, MOST_STEPS = 150, 400
BATCH = 32
LEARNING_RATE = 0.01
L2 = 0.01
_STANDARDISED_BY = 64
# Threads share a batch in this many pieces, whatever the cores, so that every host finds the same sums.
_PIECES = 4
# A bias has further to go than any one weight, and Adam moves them all at one pace.
_BIAS_PACE = 10


class PatchHead:
    def __init__(self, data: Data, seed: int) -> None:
        self._data, self._seed = data, seed

    def out_of_fold(self, rows: Rows) -> Floats:
        folds, logits = self._data.folds(rows), np.empty((len(rows), self._data.classes), np.float32)
        # About a gigabyte at most. Widening them takes longer than learning from them, so it is done once.
        patches = self._data.read(PATCHES, rows)
        for held, part in zip(folds, self._train(rows, patches, ~np.array(folds)), strict=True):
            logits[held] = [part.logits(patches[at, None])[0] for at in np.flatnonzero(held)]
        return logits

    def fit(self, rows: Rows) -> Part:
        rows = self._data.with_patches(rows)
        return self._train(rows, self._data.read(PATCHES, rows), np.ones((1, len(rows)), bool))[0]

    def _train(self, rows: Rows, patches: Floats, taught: NDArray[np.bool_]) -> list[Part]:
        """A head for each choice of the rows. They share their batches, since reading is most of the cost."""
        data, labels, chance = self._data, self._data.labels[rows], np.random.default_rng(self._seed)
        _, places, width = patches.shape
        centre, spread = standardisation(patches[:: max(len(rows) // _STANDARDISED_BY, 1)].reshape(-1, width))
        targets, odds = data.task.targets(labels, data.classes), data.task.weights(labels)
        # Batches are drawn by the whole's weights, and each head corrects for its own.
        shares = (data.shares(rows, taught) / odds[:, None] / BATCH).astype(np.float32)
        # The commonest class is what an image is when no patch says otherwise, so it has no weights.
        looked_for = np.arange(data.classes) != data.task.background(labels)
        weights = np.zeros((len(centre) + 1, len(taught), data.classes), np.float32)

        def folded() -> tuple[Floats, Floats]:
            kernel = weights[:-1] / spread[:, None, None]
            return kernel, _BIAS_PACE * weights[-1] - np.tensordot(centre, kernel, 1)

        def gradients(kernel: Floats, bias: Floats, images: Rows) -> tuple[Floats, Floats]:
            drawn = patches[images].reshape(-1, width)
            # By head, class, image and place.
            heat = (kernel.reshape(width, -1).T @ drawn.T).reshape(*bias.shape, len(images), places)
            peaks = heat.max(axis=-1)
            heat -= peaks[..., None]
            # Floored, since arithmetic on denormal numbers is very slow.
            np.exp(np.maximum(heat, -30, out=heat), out=heat)
            totals = heat.sum(axis=-1)
            logits = np.moveaxis(peaks + np.log(totals / places), -1, 0) + bias
            slopes = data.task.cross_entropy(logits, targets[images, None])[1] * shares[images, :, None]
            heat *= (np.moveaxis(slopes, 0, -1) / totals)[..., None]
            return (heat.reshape(-1, len(drawn)) @ drawn).T.reshape(kernel.shape), slopes.sum(axis=0)

        steps = min(max(EPOCHS * len(rows) // BATCH, FEWEST_STEPS), MOST_STEPS)
        adam = _Adam(weights, steps)
        # BLAS alone would leave all but one core idle between its products.
        with threadpool_limits(1, "blas"), ThreadPoolExecutor(cores()) as pool:
            for batch in chance.choice(len(rows), (steps, BATCH), p=odds):
                pieces = pool.map(partial(gradients, *folded()), np.split(batch, _PIECES))
                by_kernel, by_bias = (reduce(np.add, each) for each in zip(*pieces, strict=True))
                by_kernel = (by_kernel - centre[:, None, None] * by_bias) / spread[:, None, None]
                adam.step(np.concatenate([(by_kernel + 2 * L2 * weights[:-1]) * looked_for, [by_bias]]))
        kernels, biases = folded()
        return [Part(PATCHES, kernels[:, head], biases[head]) for head in range(len(taught))]


class _Adam:
    """Changes `weights` in place, at a rate that falls to 0 along a cosine."""

    def __init__(self, weights: Floats, steps: int) -> None:
        self._weights, self._steps, self._taken = weights, steps, 0
        self._mean, self._square = np.zeros_like(weights), np.zeros_like(weights)

    def step(self, gradient: Floats) -> None:
        rate = LEARNING_RATE * (1 + math.cos(math.pi * self._taken / self._steps)) / 2
        self._taken += 1
        self._mean += 0.1 * (gradient - self._mean)
        self._square += 0.001 * (gradient**2 - self._square)
        rate *= math.sqrt(1 - 0.999**self._taken) / (1 - 0.9**self._taken)
        self._weights -= rate * self._mean / (np.sqrt(self._square) + 1e-7)
