"""`labels.rename`: giving classes new names, or merging them."""

import unicodedata
from collections.abc import Mapping


def renamed(name: str, renames: Mapping[str, str]) -> str:
    """A chain is followed to its end, so renaming a name that is already new changes nothing."""
    name = unicodedata.normalize("NFC", name)  # As label files are read. Older models may differ.
    while name in renames:
        name = renames[name]
    return name


def checked(renames: Mapping[str, str]) -> dict[str, str]:
    """The table as `renamed` needs it. Raises ValueError if a name is blank, or its chain has no end."""
    pairs = [[unicodedata.normalize("NFC", name.strip()) for name in pair] for pair in renames.items()]
    if not all(old and new for old, new in pairs):
        raise ValueError("a class needs a name, before and after. To drop a class, remove its rows")
    table = {old: new for old, new in pairs if old != new}
    for start in table:
        chain = [start]
        while chain[-1] in table:
            chain.append(table[chain[-1]])
            if chain[-1] in chain[:-1]:
                raise ValueError(
                    f"{' to '.join(map(repr, chain))} is a circle. To swap classes, correct the labels"
                )
    return table
