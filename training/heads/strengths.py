"""Tries the probe's regularisations in turn. Nothing here needs TensorFlow."""

from collections.abc import Callable

from training.fit.metrics import Scores, Trial

# From strong to weak, so that each head is a good start for the next.
REGULARISATIONS = (1.0, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001, 0.0003, 0.0001)
_PATIENCE = 2


def try_regularisations(score: Callable[[float], Scores]) -> list[Trial]:
    """`score` is on images that the head did not train on."""
    trials: list[Trial] = []
    for l2 in REGULARISATIONS:
        scores = score(l2)
        trials.append(Trial(l2=l2, validation=scores))
        print(f"tried l2={l2:g}: loss {scores.loss:.4f} on held-out images", flush=True)
        if best_of(trials) not in trials[-_PATIENCE:]:
            break
    return trials


def best_of(trials: list[Trial]) -> Trial:
    """By loss, since accuracy on a few hundred images moves in steps too coarse to choose by."""
    return min(trials, key=lambda trial: trial.validation.loss)
