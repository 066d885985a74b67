"""Tells cells that list several tags from class names that happen to hold the same characters."""

import re
from collections import Counter
from collections.abc import Collection, Mapping

from nestling.core.labels.rows import Source, quoted

_NEED_NO_SETTING = "|;"
_NEED_THE_SETTING = ",+ "


def find_separators(cells: Mapping[str, int], source: Source) -> tuple[str, ...]:
    """`cells` has each distinct label with its first line."""
    if source.settings.separator:
        return (source.settings.separator,)
    if source.settings.task == "single-label":
        return ()
    used = [mark for mark in _NEED_NO_SETTING if any(mark in cell for cell in cells)]
    if found := tuple(mark for mark in used if source.wants_tags or _parts_recur(cells, mark)):
        return found
    for mark in _NEED_THE_SETTING:
        if cell := _list_of_others(cells, mark):
            raise source.error(
                cells[cell],
                f"{quoted(cell)} looks like several tags. If it is, set labels.separator={mark!r}. "
                "If it is the name of one class, set labels.task to single-label.",
            )
    if cell := next((cell for cell in cells if any(mark in cell for mark in _NEED_NO_SETTING)), None):
        source.warn(f"{quoted(cell)} is read as one class. If it lists tags, set labels.separator.")
    return ()


def parts_of(cell: str, separators: Collection[str]) -> list[str]:
    parts = re.split("|".join(map(re.escape, separators)), cell) if separators else [cell]
    return [part.strip() for part in parts if part.strip()]


def _parts_recur(cells: Collection[str], mark: str) -> bool:
    """A tag turns up in other company too, which neither half of `tench; Tinca tinca` does."""
    marked = [cell for cell in cells if mark in cell]
    counts = Counter(part for cell in cells for part in set(parts_of(cell, _NEED_NO_SETTING)))
    recurring = sum(any(counts[part] > 1 for part in parts_of(cell, _NEED_NO_SETTING)) for cell in marked)
    return 2 * recurring >= len(marked) > 0


def _list_of_others(cells: Collection[str], mark: str) -> str | None:
    """A cell such as `scab hole`, if many are like it: each part is used elsewhere, and may be left out.

    `Blue Jay` beside `Jay` is not, as nothing else is blue. Nor is `red apple` among red and green fruit,
    as there the colour is never left out and always comes first.
    """
    parts = {cell: parts_of(cell, [mark]) for cell in cells}
    several = [cell for cell in cells if len(parts[cell]) > 1]
    counts = Counter(part for found in parts.values() for part in set(found))
    known = {frozenset(found) for found in parts.values()}
    movable = {parts[cell][0] for cell in several} & {parts[cell][-1] for cell in several}

    def is_list(found: frozenset[str]) -> bool:
        shared = sum(counts[part] > 1 for part in found)
        optional = any(found - {part} in known or frozenset([part]) in known for part in found)
        # A comma is rare in a name, so less is asked of it.
        enough = len(found) if mark == " " else 1
        return len(found) > 1 and shared >= enough and (optional or not movable.isdisjoint(found))

    lists = [cell for cell in several if is_list(frozenset(parts[cell]))]
    return lists[0] if 2 * len(lists) >= len(several) > 0 else None
