"""A run's distinct images, numbered after the ledger's so that no decision depends on the order of rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from nestling.analysis.splits import duplicates
from nestling.analysis.splits.items import Finding, FindingKind, Item
from nestling.analysis.splits.ledger import IMAGE, MEMBER, Ledger, group_key
from nestling.core.dataset.splits import SPLITS, SplitName
from nestling.core.errors import NestlingError


@dataclass(frozen=True, slots=True)
class Entry:
    """An image of this run. `item` is the row that stands for it, if it is listed more than once."""

    item: int
    label: str
    confirmed: bool
    asked: SplitName | None
    groups: tuple[int, ...]
    tags: tuple[str, ...] | None = None

    @property
    def labels(self) -> tuple[str, ...]:
        return (self.label,) if self.tags is None else self.tags

    @property
    def strata(self) -> tuple[str, ...]:
        """What every split gets its share of. Having no tag counts too, under a name that no tag can have."""
        return self.labels or ("",)


class Roster:
    """Images 0 to `known` - 1 are the ledger's, present or not; the newcomers follow."""

    def __init__(self, items: Sequence[Item], ledger: Ledger) -> None:
        self.findings: list[Finding] = []
        self.known = len(ledger)
        self.entries: dict[int, Entry] = {}
        self._ledger = ledger
        numbers = {sha256: number for number, sha256 in enumerate(ledger.images["sha256"].tolist())}
        newcomers: list[Item] = []
        for rows in _same_files(items):
            if entry := self._entry(items, rows):
                number = numbers.get(bytes.fromhex(items[entry.item].sha256), self.known + len(newcomers))
                self.entries[number] = entry
                if number >= self.known:
                    newcomers.append(items[entry.item])
        self.images = np.zeros(self.known + len(newcomers), IMAGE)
        self.images[: self.known] = ledger.images
        hashes, prints = self.images["sha256"], self.images["fingerprint"]
        for number, item in enumerate(newcomers, self.known):
            if len(item.fingerprint) != duplicates.SIZE:
                raise NestlingError(f"Image {item.sha256} has a fingerprint from another nestling release.")
            hashes[number] = bytes.fromhex(item.sha256)
            prints[number] = np.frombuffer(item.fingerprint, np.uint8)

    def report(self, image: int, kind: FindingKind, message: str, other: int | None = None) -> None:
        """Images that are not in this run have no row to point to."""
        if entry := self.entries.get(image):
            partner = None if other is None else self.entries.get(other)
            self.findings.append(Finding(entry.item, kind, message, partner.item if partner else None))

    def memberships(self, believed: dict[int, Entry]) -> list[tuple[int, int]]:
        """(image, group): as the believed rows say or, where they say nothing, as the ledger remembers."""
        given = [(image, group) for image, entry in believed.items() for group in entry.groups]
        regrouped = {image for image, _ in given}
        return sorted(given + [pair for pair in self._ledger.members.tolist() if pair[0] not in regrouped])

    def ledger_with(self, placed: dict[int, SplitName], believed: dict[int, Entry]) -> Ledger:
        """The old ledger, plus the newcomers among `placed`."""
        added = sorted(image for image in placed if image >= self.known)
        self.images["split"][added] = [SPLITS.index(placed[image]) for image in added]
        kept = np.concatenate([np.arange(self.known), np.array(added, int)])
        members = np.array(self.memberships(believed), MEMBER)
        members = members[np.isin(members["image"], kept)]
        members["image"] = np.searchsorted(kept, members["image"])
        return Ledger(self.images if len(kept) == len(self.images) else self.images[kept], members)

    def _entry(self, items: Sequence[Item], rows: list[int]) -> Entry | None:
        first = next((row for row in rows if items[row].confirmed), rows[0])
        label = items[first].label
        rival = next((row for row in rows if items[row].label != label), None)
        if rival is not None:
            for row in rows:
                other = rival if items[row].label == label else first
                message = (
                    f"The same file is labelled both {items[row].label!r} and {items[other].label!r}, "
                    "so it is left out. Keep one label."
                )
                self.findings.append(Finding(row, "conflicting_labels", message, other))
            return None
        message = "This is the same file as another image, so it counts once."
        self.findings.extend(Finding(row, "duplicate", message, first) for row in rows if row != first)
        asked = min((split for row in rows if (split := items[row].split)), key=SPLITS.index, default=None)
        groups = {group_key(group) for row in rows if (group := items[row].group)}
        return Entry(first, label, items[first].confirmed, asked, tuple(sorted(groups)), items[first].tags)


def _same_files(items: Sequence[Item]) -> Iterator[list[int]]:
    order = sorted(range(len(items)), key=lambda row: items[row].sha256)
    return (list(rows) for _, rows in groupby(order, key=lambda row: items[row].sha256))
