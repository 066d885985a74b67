"""A run, from its upload to its verdict."""
