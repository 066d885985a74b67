"""Numerical methods on arrays: splits, the label audit, drift, active learning and thresholds."""
