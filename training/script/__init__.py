"""Help for a user's own training script. docs/own-script.md describes it."""

from training.script.job import Job

__all__ = ["Job"]
