"""Joins a run's relatives into families, and keeps any that earlier runs parted out of the test."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from nestling.analysis.splits.families import Families, Floats, relatives
from nestling.analysis.splits.items import Item
from nestling.analysis.splits.roster import Roster
from nestling.analysis.splits.ties import Ties
from nestling.core.dataset.splits import SPLITS, SplitName

Likeness = tuple[str, str, float]
"""The hashes of two relatives, and their distance as a share of the most that relatives may be apart."""

# Distances shift as a dataset grows, so a link that would cost a test image must be clear of the limit.
_ACROSS_SPLITS = 0.6
# Once clear links reach this share of the test, the splits are known to leak, and every link is believed.
_LEAKING = 0.1


def likenesses(items: Sequence[Item], features: Callable[[list[str]], Floats]) -> list[Likeness]:
    """`features` gives a row for each hash."""
    classes = {item.sha256: (item.label,) if item.tags is None else item.tags for item in items}
    hashes = sorted(classes)
    if not hashes:
        return []
    links = relatives([features(hashes)], [classes[sha256] for sha256 in hashes])
    return [(hashes[first], hashes[second], distance) for first, second, distance in links]


class Kin:
    """`settled` has the images whose split is decided, and `free` the families still to be placed."""

    def __init__(self, roster: Roster, ties: Ties, likenesses: Iterable[Likeness]) -> None:
        self.settled: dict[int, SplitName] = {}
        self.likened: set[int] = set()
        """The images that likeness joined to another."""
        self._roster = roster
        self._flattering: dict[int, SplitName] = {}
        self._partners: dict[int, int] = {}
        self._parted: dict[str, tuple[int, int]] = {}
        believed = {image: entry for image, entry in roster.entries.items() if image not in ties.left_out}
        self._families = Families(
            [believed[image].labels if image in believed else () for image in range(len(roster.images))]
        )
        self._first_splits: dict[int, SplitName] = {}
        for images, grouped in ties.families():
            self._families.tie(images, grouped=grouped)
            if images[0] in ties.splits:
                self._first_splits[self._families.of(images[0])] = ties.splits[images[0]]
        numbers = {roster.images["sha256"][image].tobytes().hex(): image for image in believed}
        links = [(numbers[a], numbers[b], far) for a, b, far in likenesses if a in numbers and b in numbers]
        self._join(links, _ACROSS_SPLITS)
        tested = [image for image in believed if ties.splits.get(image) == "test"]
        leaked = sum(self._first_splits[self._families.of(image)] != "test" for image in tested)
        if leaked > max(1, _LEAKING * len(tested)):
            self._join(links, 1)
        self._report_parted()

        free: dict[int, list[int]] = defaultdict(list)
        for image in sorted(believed):
            family = self._families.of(image)
            first = self._first_splits.get(family)
            if first is None:
                free[family].append(image)
            elif ties.splits.get(image) == "test" != first:
                self._flattering[image] = first
            else:
                self.settled[image] = ties.splits.get(image, first)
        self.free = list(free.values())

    def family(self, image: int) -> int:
        """From the hash of the family's oldest image, so it lasts from run to run. It fits a double."""
        return int.from_bytes(self._roster.images["sha256"][self._families.of(image)].tobytes()[:6])

    def fill_test(self, placed: dict[int, SplitName]) -> None:
        """Test images with relatives in training sit out, but for one of a class that has no other."""
        entries = self._roster.entries
        tested = {
            name for image, split in placed.items() if split == "test" for name in entries[image].labels
        }
        for image, split in self._flattering.items():
            entry, other = entries[image], self._partners.get(image)
            why = f"This test image has a relative in {split}, such as another shot of the same object"
            if entry.confirmed and (untested := [name for name in entry.labels if name not in tested]):
                placed[image] = "test"
                tested.update(untested)
                message = (
                    f"{why}. It is used, since class {untested[0]!r} has no other test image, so its "
                    "figures are too good. Add images of new objects, or split afresh in a new project."
                )
                self._roster.report(image, "flatters_test", message, other)
            else:
                message = f"{why}, so it is left out of the figures."
                self._roster.report(image, "left_out_of_test", message, other)

    def _join(self, links: Iterable[tuple[int, int, float]], across_splits: float) -> None:
        families = self._families
        for first, second, distance in links:
            ends = {families.of(first), families.of(second)}
            splits = {self._first_splits[family] for family in ends if family in self._first_splits}
            if len(ends) == 1 or families.are_strangers(first, second):
                continue
            if len(splits) > 1 and distance > across_splits:
                continue
            if name := families.swallowed(first, second):
                self._parted.setdefault(name, (first, second))
                continue
            families.join(first, second)
            if splits:
                self._first_splits[min(ends)] = min(splits, key=SPLITS.index)
            self.likened.update((first, second))
            self._partners.setdefault(first, second)
            self._partners.setdefault(second, first)
            message = "This image seems to show the same object as another, so they count as one family."
            self._roster.report(second, "relative", message, first)

    def _report_parted(self) -> None:
        for name, (first, second) in self._parted.items():
            message = (
                f"This image seems to show the same object as another, but class {name!r} has too few "
                "objects to keep them together, so its figures may be too good. Add images of other objects."
            )
            self._roster.report(second, "too_few_objects", message, first)
