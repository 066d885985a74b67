"""The settings that a project keeps a run from overriding."""

import difflib
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from nestling.core.errors import InputError
from nestling.core.storage.released import RENAMED_SETTINGS

# These say how to read one manifest, or what it withdraws, so nestling's own uploads must set them.
_OF_THE_MANIFEST = {
    *(f"labels.{name}" for name in ("attribute", "images_root", "group", "separator", "task")),
    "dataset.drop",
}


def check_names(locked: Iterable[str], settings: Collection[str]) -> None:
    """A lock with a slip in its name would hold nothing."""
    parts = (key.split(".") for key in settings if key not in _OF_THE_MANIFEST)
    known = {".".join(path[: end + 1]) for path in parts for end in range(len(path))}
    for name in locked:
        if name in _OF_THE_MANIFEST:
            raise ValueError(f"{name} belongs to each manifest, so it cannot be locked")
        if RENAMED_SETTINGS.get(name, name) not in known:
            (nearest,) = difflib.get_close_matches(name, known, n=1, cutoff=0)
            raise ValueError(f"locked names {name}, which is no setting. The nearest is {nearest}")


def require_unlocked(project: str, own: Mapping[str, Any], asked: Mapping[str, Any]) -> None:
    """Both are flat, with every setting. A run may repeat a locked value, and may never change the locks."""
    locks = ("locked.", *(f"{RENAMED_SETTINGS.get(name, name)}." for name in own["locked"]))
    changed = (key for key in sorted({*own, *asked} - _OF_THE_MANIFEST) if own.get(key) != asked.get(key))
    if refused := ", ".join(key for key in changed if f"{key}.".startswith(locks)):
        raise InputError(
            f"Project {project} does not let a run override {refused}. Leave that out, or ask someone who "
            f"may change the project to use `nestling settings set --project {project}`."
        )
