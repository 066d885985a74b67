"""Drift detection: two-sample tests of a window of traffic against reference images. Start at `findings`."""
