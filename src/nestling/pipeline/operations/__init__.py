"""Keeping a stack in order: the sweep, pruning and teardown."""
