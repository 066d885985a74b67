"""Notices class names that are probably not what their author meant. It never changes one."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

from nestling.core.labels.rows import listed, quoted

_PLACEHOLDERS = {"na", "n/a", "#n/a", "nan", "null", "-", "--", "?", "tbd", "unlabelled", "unlabeled"}


def similar_classes(names: Iterable[str]) -> list[str]:
    """One warning for each set of names that differ only in case, spacing or punctuation."""
    spellings = defaultdict(list)
    for name in sorted(set(names)):
        # A spreadsheet writes the class 1 as 1.0 in some rows, and a typist ends some with a full stop.
        folded = re.sub(r"\.0*$", "", unicodedata.normalize("NFKC", name).casefold())
        spellings[re.sub(r"[\s_\u200b\ufeff]|(?<=\w)-(?=\w)", "", folded)].append(name)
    return [
        f"The classes {listed(alike)} differ only in case, spacing or punctuation, and are kept apart. "
        "If they are one class, spell them the same."
        for alike in spellings.values()
        if len(alike) > 1
    ]


def placeholder_classes(names: Iterable[str]) -> list[str]:
    return [
        f"{quoted(name)} is read as a class. If it means that an image has no label, leave the label empty."
        for name in sorted(names)
        if name.casefold() in _PLACEHOLDERS
    ]
