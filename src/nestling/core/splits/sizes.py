"""How large a class must be."""

from collections.abc import Mapping

MIN_IMAGES = 3


def too_small(counts: Mapping[str, int]) -> list[str]:
    """A message for each class that cannot have an image in train, in validation and in test."""
    return [
        f"Class {name!r} has {count} image{'' if count == 1 else 's'} and needs at least {MIN_IMAGES}, "
        f"one for each split, so it is left out. Add {MIN_IMAGES - count} more."
        for name, count in sorted(counts.items())
        if count < MIN_IMAGES
    ]
