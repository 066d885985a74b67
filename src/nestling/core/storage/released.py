"""Settings that have changed their names. An old name works for good, wherever settings are read."""

import copy
from collections.abc import Mapping
from typing import Any

from nestling.core.errors import InputError

# From each old name to today's.
RENAMED_SETTINGS = {
    "release.max_drift": "release.max_probability_change",
}


def with_new_names(layer: Mapping[str, Any]) -> dict[str, Any]:
    renamed = copy.deepcopy(dict(layer))
    for old, new in RENAMED_SETTINGS.items():
        table, name = _place(renamed, old)
        if name in table:
            value = table.pop(name)
            if (other := _set_default(renamed, new, value)) != value:
                raise InputError(
                    f"{old} is the old name of {new}, but they are set to {value!r} and {other!r}. "
                    "Give only one of them."
                )
    return renamed


def with_old_names(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Each setting under its old names too, for the programs that read it there."""
    both = copy.deepcopy(dict(settings))
    for old, new in RENAMED_SETTINGS.items():
        table, name = _place(both, new)
        if name in table:
            _set_default(both, old, table[name])
    return both


def _place(layer: dict[str, Any], key: str) -> tuple[dict[str, Any], str]:
    """The table that would hold a dotted key, or an empty one, and the key's last part."""
    *path, name = key.split(".")
    for part in path:
        layer = inner if isinstance(inner := layer.get(part), dict) else {}
    return layer, name


def _set_default(layer: dict[str, Any], key: str, value: Any) -> Any:
    *path, name = key.split(".")
    for part in path:
        layer = layer.setdefault(part, {})
    return layer.setdefault(name, value)
