"""Decides whether images with several labels, or none, are slips in a single-label file or are its task."""

from dataclasses import dataclass, field

from nestling.core.labels.rows import Source
from nestling.core.tasks import TaskName


@dataclass
class Evidence:
    """Each list has the first line of every image of its kind."""

    images: int = 0
    declared: bool = False
    listed: list[int] = field(default_factory=list)
    """One row gives the image several labels."""
    disputed: list[int] = field(default_factory=list)
    """Its rows give it different labels."""
    agreed: list[int] = field(default_factory=list)
    """Its rows give it the same label, as the votes of several people do, and a row for each tag does not."""
    untagged: list[int] = field(default_factory=list)
    """Its row holds an empty list, or nothing but zeros."""

    def many(self, lines: list[int], at_least: int, share: float) -> bool:
        return len(lines) >= max(at_least, share * self.images)


def choose_task(found: Evidence, source: Source) -> TaskName:
    if source.settings.task != "auto":
        return source.settings.task
    # Writing two labels in one row takes intent, while a second row comes of any careless merge.
    lists = found.many(found.listed, 2, 0.02) or found.many(found.listed, 1, 0.25)
    rows = found.many(found.disputed, 5, 0.15) and len(found.disputed) > len(found.agreed)
    if source.wants_tags or found.declared or lists or rows:
        return "multi-label"
    for lines, at_least, share, what in (
        (found.disputed, 10, 0.05, "are listed under several classes"),
        (found.untagged, 3, 0.1, "have no class, and the others have one"),
    ):
        if found.many(lines, at_least, share):
            raise source.error(
                min(lines),
                f"this image and {len(lines) - 1:,} more {what}. If the labels are tags, set labels.task to "
                "multi-label. To leave these images out, set it to single-label.",
            )
    return "single-label"
