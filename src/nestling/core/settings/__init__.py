"""Settings: one validated TOML document, built from layers of overrides."""

from nestling.core.settings.layers import (
    Layer,
    check_layer,
    flatten,
    merge,
    nested,
    parse_assignments,
    parse_toml,
    resolve,
)
from nestling.core.settings.schema import Settings

__all__ = [
    "Layer",
    "Settings",
    "check_layer",
    "flatten",
    "merge",
    "nested",
    "parse_assignments",
    "parse_toml",
    "resolve",
]
