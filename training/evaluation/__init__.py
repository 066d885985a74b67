"""Scoring a model against its baselines, and fitting its decision thresholds."""
