"""The base of results, for `sources`."""

from nestling.core.results import Result

__all__ = ["Result"]
