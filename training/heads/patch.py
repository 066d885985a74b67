"""The patch head: multiple-instance learning, for classes that show in a small part of the image.

One linear layer scores every patch, and log-mean-exp pools the scores.
Its gradient and Adam are written in NumPy, since backbone selection trains it too, and importing Keras would
add 3.7 s to that job.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial, reduce

import numpy as np
from threadpoolctl import threadpool_limits

from nestling.analysis.arrays import Floats, Indices, Mask
from nestling.serving.outputs import PATCHES
from nestling.serving.sessions import cores
from training.heads.data import FeatureSet
from training.heads.linear import LinearHead, mean_and_std

EPOCHS = 12
MIN_STEPS, MAX_STEPS = 150, 400
# A short trial takes this many steps, each this many times as long.
ROUGH_STEPS, _ROUGH_RATE = 64, 3
BATCH = 32
LEARNING_RATE = 0.01
L2 = 0.01
_IMAGES_FOR_STATISTICS = 64
# Threads share a batch in this many pieces, whatever the cores, so that every host finds the same sums.
_PIECES = 4
# A bias has further to go than any one weight, and Adam moves them all at one rate.
_BIAS_RATE = 10


def steps_for(images: int) -> int:
    return min(max(EPOCHS * images // BATCH, MIN_STEPS), MAX_STEPS)


class PatchClassifier:
    strength = None

    def __init__(self, data: FeatureSet, seed: int) -> None:
        self._data, self._seed = data, seed

    def out_of_fold(self, rows: Indices, rough: bool = False) -> Floats:
        """`rough` logits come from a short trial. They show whether the head helps, and not by how much."""
        folds, logits = self._data.folds(rows), np.empty((len(rows), self._data.classes), np.float32)
        # About a gigabyte at most. Widening them takes longer than learning from them, so it is done once.
        patches = self._data.read(PATCHES, rows)
        for held, head in zip(folds, self._train(rows, patches, ~folds, rough), strict=True):
            logits[held] = [head.logits(patches[at, None])[0] for at in np.flatnonzero(held)]
        return logits

    def fit(self, rows: Indices) -> LinearHead:
        rows = self._data.with_patches(rows)
        return self._train(rows, self._data.read(PATCHES, rows), np.ones((1, len(rows)), bool))[0]

    def _train(
        self, rows: Indices, patches: Floats, trained_on: Mask, rough: bool = False
    ) -> list[LinearHead]:
        """A head for each row of `trained_on`. They share their batches, as reading is most of the cost.

        `patches` has shape (rows, patches, width), and `trained_on` (heads, rows).
        """
        data, labels, rng = self._data, self._data.labels[rows], np.random.default_rng(self._seed)
        _, count, width = patches.shape
        mean, std = mean_and_std(patches[:: max(len(rows) // _IMAGES_FOR_STATISTICS, 1)].reshape(-1, width))
        targets, draw_rates = data.task.targets(labels, data.classes), data.task.sample_weights(labels)
        # Importance sampling: batches are drawn by the set's weights, and each head corrects to its own.
        weights = (data.sample_weights(rows, trained_on) / draw_rates[:, None] / BATCH).astype(np.float32)
        # The background class is what an image is when no patch says otherwise, so it has no kernel.
        foreground = np.arange(data.classes) != data.task.background_class(labels)
        parameters: Floats = np.zeros((width + 1, len(trained_on), data.classes), np.float32)

        def unstandardised() -> tuple[Floats, Floats]:
            kernel = parameters[:-1] / std[:, None, None]
            return kernel, _BIAS_RATE * parameters[-1] - np.tensordot(mean, kernel, 1)

        def gradients(kernel: Floats, bias: Floats, images: Indices) -> tuple[Floats, Floats]:
            drawn = patches[images].reshape(-1, width)
            # Of shape (heads, classes, images, patches).
            scores = (kernel.reshape(width, -1).T @ drawn.T).reshape(*bias.shape, len(images), count)
            peaks = scores.max(axis=-1)
            scores -= peaks[..., None]
            # Floored, since arithmetic on denormal numbers is very slow.
            attention = np.exp(np.maximum(scores, -30, out=scores), out=scores)
            totals = attention.sum(axis=-1)
            logits = np.moveaxis(peaks + np.log(totals / count), -1, 0) + bias
            by_logit = data.task.cross_entropy(logits, targets[images, None])[1] * weights[images, :, None]
            attention *= (np.moveaxis(by_logit, 0, -1) / totals)[..., None]
            return (attention.reshape(-1, len(drawn)) @ drawn).T.reshape(kernel.shape), by_logit.sum(axis=0)

        steps = ROUGH_STEPS if rough else steps_for(len(rows))
        adam = _Adam(parameters, steps, LEARNING_RATE * (_ROUGH_RATE if rough else 1))
        # BLAS alone would leave all but one core idle between its products.
        with threadpool_limits(1, "blas"), ThreadPoolExecutor(cores()) as pool:
            for batch in rng.choice(len(rows), (steps, BATCH), p=draw_rates):
                pieces = pool.map(partial(gradients, *unstandardised()), np.split(batch, _PIECES))
                by_kernel, by_bias = (reduce(np.add, each) for each in zip(*pieces, strict=True))
                by_kernel = (by_kernel - mean[:, None, None] * by_bias) / std[:, None, None]
                adam.step(np.concatenate([(by_kernel + 2 * L2 * parameters[:-1]) * foreground, [by_bias]]))
        kernels, biases = unstandardised()
        return [LinearHead(PATCHES, kernels[:, head], biases[head]) for head in range(len(trained_on))]


class _Adam:
    """Adam with cosine decay of the learning rate. It changes `parameters` in place."""

    def __init__(self, parameters: Floats, steps: int, rate: float) -> None:
        self._parameters, self._steps, self._rate, self._taken = parameters, steps, rate, 0
        self._mean, self._square = np.zeros_like(parameters), np.zeros_like(parameters)

    def step(self, gradient: Floats) -> None:
        rate = self._rate * (1 + math.cos(math.pi * self._taken / self._steps)) / 2
        self._taken += 1
        self._mean += 0.1 * (gradient - self._mean)
        self._square += 0.001 * (gradient**2 - self._square)
        rate *= math.sqrt(1 - 0.999**self._taken) / (1 - 0.9**self._taken)
        self._parameters -= rate * self._mean / (np.sqrt(self._square) + 1e-7)
