"""MLflow tracking: during a training job, and after a run has ended."""
