"""Chooses a split for each new family of images, keeping every class in proportion."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Set

from nestling.analysis.splits.roster import Entry, Roster
from nestling.core.dataset.splits import SPLITS, SplitName
from nestling.core.settings.schema import Split

Choices = tuple[SplitName, ...]
_NOT_TEST: Choices = ("train", "validation")
# A tag with fewer images is placed before the others, which can then make up for it.
_RARE = 30


class Requests:
    """What the rows' `split` fields allow. A split that they leave empty for a class comes out of train."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        asked: dict[str, Counter[SplitName | None]] = defaultdict(Counter)
        for entry in entries:
            for label in entry.strata:
                asked[label][_honoured(entry)] += 1
        self.carved: dict[str, Choices] = {}
        for label, counts in asked.items():
            missing = tuple(split for split in SPLITS if not counts[split])
            if counts["train"] and counts[None] < len(missing):
                self.carved[label] = missing
        if "" in self.carved:  # Untagged images need not be in every split, so they only follow the tags.
            self.carved[""] = tuple(
                split for split in self.carved[""] if not any(counts[split] for counts in asked.values())
            )

    def choices(self, entry: Entry) -> Choices:
        asked = _honoured(entry)
        if asked == "train":
            carved = {"train", *(split for label in entry.strata for split in self.carved.get(label, ()))}
            return tuple(split for split in SPLITS if split in carved)
        return (asked,) if asked else SPLITS


def _honoured(entry: Entry) -> SplitName | None:
    return None if entry.asked == "test" and not entry.confirmed else entry.asked


def place(
    families: Iterable[list[int]],
    fixed: dict[int, SplitName],
    roster: Roster,
    requests: Requests,
    policy: Split,
    likened: Set[int] = frozenset(),
) -> dict[int, SplitName]:
    """A split for each image of `families`, given the images of this run whose split is `fixed`."""
    tally = _Tally(policy)
    for image, split in fixed.items():
        tally.add(roster.entries[image], split)
    hashes, seed = roster.images["sha256"], str(policy.seed).encode()
    tagged = Counter(tag for entry in roster.entries.values() for tag in entry.tags or ())
    queue = []
    for family in families:
        entries = [roster.entries[image] for image in family]
        tally.expect(entries)
        choices = _choices(entries, requests, likened=not likened.isdisjoint(family))
        # The least free and the largest go first, so that single images are left to even things out.
        freedom = len(choices) - ("test" in choices and not all(entry.confirmed for entry in entries))
        lot = hashlib.sha256(seed + hashes[family[0]].tobytes()).digest()[:8]
        rarest = min([_RARE, *(tagged[tag] for entry in entries for tag in entry.tags or ())])
        queue.append((freedom, rarest, -len(family), lot, family, choices))
    queue.sort()
    placed = {}
    for *_, family, choices in queue:
        split = tally.take([roster.entries[image] for image in family], choices)
        placed.update(dict.fromkeys(family, split))
    return placed


def _choices(entries: list[Entry], requests: Requests, *, likened: bool) -> Choices:
    """The splits that most members allow. A draw goes to train, where a duplicate flatters no score."""
    if len(entries) == 1:
        choices = requests.choices(entries[0])
    else:
        votes = Counter(split for entry in entries for split in requests.choices(entry))
        choices = tuple(split for split in SPLITS if votes[split] == max(votes.values()))
        if votes[choices[0]] < len(entries):
            # A split that was declared without knowing the relatives would, by majority, all go to train.
            asked = {split for entry in entries if entry.asked for split in requests.choices(entry)}
            choices = tuple(split for split in SPLITS if split in asked) if likened else choices[:1]
    if any(entry.confirmed for entry in entries):
        return choices
    return tuple(split for split in choices if split != "test") or _NOT_TEST


def _sizes(entries: list[Entry]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for entry in entries:
        for label in entry.strata:
            sizes[label] = sizes.get(label, 0) + 1
    return sizes


class _Tally:
    def __init__(self, policy: Split) -> None:
        self._shares = {
            "train": 1 - policy.validation - policy.test,
            "validation": policy.validation,
            "test": policy.test,
        }
        self._counts: dict[str, dict[SplitName, int]] = defaultdict(lambda: dict.fromkeys(SPLITS, 0))
        self._totals: Counter[str] = Counter()
        self._families_to_come: Counter[str] = Counter()

    def add(self, entry: Entry, split: SplitName) -> None:
        self._totals.update(entry.strata)
        self._count(entry, split)

    def expect(self, entries: list[Entry]) -> None:
        for label, size in _sizes(entries).items():
            self._totals[label] += size
            self._families_to_come[label] += 1

    def take(self, entries: list[Entry], choices: Choices) -> SplitName:
        sizes = _sizes(entries)
        urgent = [label for label in sizes if self._is_last_chance(label)]
        wasteful = not all(entry.confirmed for entry in entries)

        def cost(split: SplitName) -> tuple[int, bool, float]:
            unfilled = sum(self._counts[label][split] > 0 for label in urgent)
            # Sainte-Laguë's rule for sharing out seats, with each class weighing the same.
            fullness = sum(
                size * (self._counts[label][split] + size / 2) / self._totals[label] ** 2
                for label, size in sizes.items()
            )
            return unfilled, wasteful and split == "test", fullness / self._shares[split]

        split = min(reversed(choices), key=cost)
        for entry in entries:
            self._count(entry, split)
        for label in sizes:
            self._families_to_come[label] -= 1
        return split

    def _count(self, entry: Entry, split: SplitName) -> None:
        for label in entry.strata:
            self._counts[label][split] += entry.confirmed or split != "test"

    def _is_last_chance(self, label: str) -> bool:
        """Whether each of the class's remaining families is needed to fill a split that is still empty."""
        return self._families_to_come[label] <= list(self._counts[label].values()).count(0)
