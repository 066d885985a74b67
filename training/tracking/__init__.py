"""MLflow tracking. Importing this package does not import MLflow."""

from training.tracking.tracker import Tracker, track

__all__ = ["Tracker", "track"]
