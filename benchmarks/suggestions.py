"""How many fewer errors suggested labels leave than random ones.

python -m benchmarks.suggestions SOURCE WORK [--group COLUMN]

For each seed, 30% of the families are kept to count errors on. Both sides start from the same 50 random
labels of the rest, and add 50 three times. WORK keeps the backbone's outputs, as for benchmarks.recipes.
"""

import numpy as np
from scipy import stats

from benchmarks.loop import Embedded, Model, read_embedded
from nestling.analysis.active_learning import pick
from nestling.analysis.arrays import Indices
from training.tasks.uncertainty import UNCERTAINTY

SEEDS, STEP, LABELS = 30, 50, 200


def errors(photos: Embedded, seed: int) -> tuple[float, float]:
    """The error rate after random labels, and after suggested ones."""
    rng = np.random.default_rng(seed)
    test, pool = photos.divided(np.arange(len(photos.labels)), 0.3, rng)
    pool = rng.permutation(pool)
    chosen = pool[:STEP]
    while len(chosen) < LABELS:
        rest = np.setdiff1d(pool, chosen)
        embeddings = photos.embeddings[rest]
        answers = Model(photos, chosen).answer(embeddings)
        margins = UNCERTAINTY["single-label"].margins(answers.probabilities)
        picks = pick(embeddings, margins, answers.unknown, np.arange(len(rest)), STEP, seed)
        chosen = np.r_[chosen, rest[[each.row for each in picks]]]

    def rate(labelled: Indices) -> float:
        answers = Model(photos, labelled).probabilities(photos.embeddings[test]).argmax(axis=1)
        return float(np.mean(answers != photos.labels[test]))

    return rate(pool[:LABELS]), rate(chosen)


def main() -> None:
    photos = read_embedded(__doc__)
    random, suggested = np.array([errors(photos, seed) for seed in range(SEEDS)]).T
    saved = (random - suggested) / random.mean()
    low, high = stats.t.interval(0.95, SEEDS - 1, saved.mean(), stats.sem(saved))
    print(
        f"{photos.name}: {random.mean():.1%} wrong with random labels, {suggested.mean():.1%} with suggested"
    )
    print(f"{saved.mean():.1%} fewer errors (95% interval over {SEEDS} seeds {low:.1%} to {high:.1%})")


if __name__ == "__main__":
    main()
