"""Evaluate: scores the candidate and its baselines on the same test images."""

from concurrent.futures import ThreadPoolExecutor

from nestling.core.errors import NestlingError
from nestling.serving.card import ModelError
from training.context import running
from training.evaluation.candidate import evaluate_candidate


def main() -> None:
    with running("--live-run", "--live-version") as job, ThreadPoolExecutor(2) as pool:
        try:
            evaluate_candidate(job, pool)
        except ModelError as error:
            raise NestlingError(f"The trained model cannot be used. {error}") from error
