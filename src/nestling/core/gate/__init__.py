"""The gate: whether a candidate may become a version, and whether it must wait for a person."""
