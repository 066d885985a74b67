"""Runs the command that classifies photos."""

from .classifier import Classifier
from .command import main, predict

__all__ = ["classify", "main", "predict"]
classify = Classifier.classify

if __name__ == "__main__":
    raise SystemExit(main())
