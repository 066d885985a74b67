"""Compiling and deploying a model that no run registered."""
