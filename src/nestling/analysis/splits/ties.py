"""Spreads the ledger's splits to the newcomers that are tied to its images, by likeness or by group."""

from collections import defaultdict, deque
from collections.abc import Iterator

from nestling.analysis.splits.roster import Roster
from nestling.core.dataset.splits import SPLITS, SplitName


class Ties:
    """A graph of images. Each group is one more node, numbered below 0 and tied to its members."""

    def __init__(self, roster: Roster, near_duplicates: list[list[int]]) -> None:
        self.splits: dict[int, SplitName] = {
            image: SPLITS[index]
            for image, index in enumerate(roster.images["split"][: roster.known].tolist())
        }
        self.left_out: set[int] = set()
        self._roster = roster
        self._neighbours: dict[int, list[int]] = defaultdict(list)
        groups: dict[int, int] = {}
        members = [
            [image, groups.setdefault(group, -1 - len(groups))]
            for image, group in roster.memberships(roster.entries)
        ]
        for first, second in near_duplicates + members:
            self._neighbours[first].append(second)
            self._neighbours[second].append(first)
        self._settle_known()
        self._settle_newcomers()

    def families(self) -> Iterator[tuple[list[int], bool]]:
        """The sets of images that are tied within a split, or outside all, and whether a group ties each."""
        seen = set(self.left_out)
        for start in range(len(self._roster.images)):
            if start in seen:
                continue
            seen.add(start)
            family, split = [start], self.splits.get(start)
            for node in family:
                for other in self._neighbours.get(node, ()):
                    if other not in seen and self.splits.get(other) == split:
                        seen.add(other)
                        family.append(other)
            yield [node for node in family if node >= 0], min(family) < 0

    def _settle_known(self) -> None:
        """A new group can join images that are already apart. None moves, so the later ones sit out."""
        for group in [node for node in self._neighbours if node < 0]:
            if splits := [self.splits[image] for image in self._neighbours[group] if image in self.splits]:
                self.splits[group] = min(splits, key=SPLITS.index)
        for image in [node for node in self._neighbours if 0 <= node < self._roster.known]:
            own = self.splits[image]
            for other in self._neighbours[image]:
                if SPLITS.index(self.splits.get(other, own)) < SPLITS.index(own):
                    self._leave_out(image, f"This image is in {own}, but {self._tie(other)}", other)
                    break

    def _settle_newcomers(self) -> None:
        known = self._roster.known
        waiting = deque(
            node
            for node in sorted(self._neighbours)
            if node >= known and any(other in self.splits for other in self._neighbours[node])
        )
        while waiting:
            image = waiting.popleft()
            if image in self.splits or image in self.left_out:
                continue
            pulls = {self.splits[other]: other for other in self._neighbours[image] if other in self.splits}
            if len(pulls) > 1:
                first, second, *_ = sorted(pulls.values(), reverse=True)
                self._leave_out(image, f"This image {self._tie(first)} and {self._tie(second)}", first)
                continue
            self.splits[image] = next(iter(pulls))
            for other in self._neighbours[image]:
                if other >= known:
                    waiting.append(other)
                elif other not in self.splits:
                    self.splits[other] = self.splits[image]
                    waiting.extend(self._neighbours[other])

    def _tie(self, other: int) -> str:
        tie = "belongs to a group" if other < 0 else "is a near duplicate of an image"
        return f"{tie} in {self.splits[other]}"

    def _leave_out(self, image: int, why: str, other: int) -> None:
        self.left_out.add(image)
        self._roster.report(
            image, "ties_splits", f"{why}. It would tie two splits, so it is left out.", other
        )
