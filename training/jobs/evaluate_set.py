"""Scores one version on a labelled set of the user's own."""

from concurrent.futures import ThreadPoolExecutor

from nestling.core.errors import NestlingError
from nestling.core.models.evaluations import SetKeys
from nestling.serving.card import ModelError
from nestling.serving.sessions import cores
from training.context import running
from training.evaluation.labelled_set import evaluate_set


def main() -> None:
    # Twice as many threads as cores, so that a core never waits for a download.
    with running("--evaluation") as job, ThreadPoolExecutor(2 * cores()) as pool:
        try:
            evaluate_set(job, pool, SetKeys(job.options.run, job.options.evaluation))
        except ModelError as error:
            raise NestlingError(f"The version's model cannot be used. {error}") from error
