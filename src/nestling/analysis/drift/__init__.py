"""Drift detection: two-sample tests between production images and reference ones."""
