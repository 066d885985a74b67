"""Split constraints: which images must share a split, and which are left out to prevent data leakage.

Declared groups are must-link constraints. So are near duplicates, unless their groups or their labels differ,
or they would swallow a class. The similarity graph's edges are weaker, and yield to the cap on a family's
size too. The ledger outranks them all: its images never move.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Literal, NamedTuple

import numpy as np

from nestling.analysis.arrays import Floats
from nestling.analysis.splits import duplicates
from nestling.analysis.splits.families import Edge, Families, similarity_graph
from nestling.analysis.splits.ledger import IMAGE, MEMBER, Ledger, group_key
from nestling.core.dataset.examples import Example
from nestling.core.dataset.splits import SPLITS, SplitName
from nestling.core.errors import NestlingError
from nestling.core.tasks.split_rules import SplitRules

# Distances shift as a dataset grows, so an edge that would cost a test image must be well inside the limit.
_MAX_DISTANCE_ACROSS_SPLITS = 0.6
# Once such clear edges reach this share of the test split, it is known to leak, and every edge is used.
_LEAKY_SHARE = 0.1
# So many near duplicates, if they are over this share of a class, are more likely a steady camera's.
_CROWD_IMAGES, _CROWD_SHARE = 5, 0.9

FindingKind = Literal[
    "duplicate",
    "near_duplicate",
    "relative",
    "too_few_objects",
    "left_out_of_test",
    "flatters_test",
    "conflicting_labels",
    "ties_splits",
    "split_overruled",
    "split_carved",
    "unconfirmed",
    "class_too_small",
]
HashEdge = tuple[str, str, float]
"""An `Edge` of the similarity graph, with the images' hashes in place of their numbers."""


class HashedExample(NamedTuple):
    """One row of a run. Its image is known by the file's hash, so renaming it cannot change its split."""

    example: Example
    sha256: str
    fingerprint: bytes


class SplitFinding(NamedTuple):
    """A line for the data report. `row` and `other` are positions among the run's rows."""

    row: int
    kind: FindingKind
    message: str
    other: int | None = None


class IndexedImage(NamedTuple):
    """A distinct image of this run. Of the rows that list it, `row` and its `example` stand for all."""

    row: int
    example: Example
    requested: SplitName | None
    groups: tuple[int, ...]


class ImageIndex:
    """Numbers a run's distinct images, so that no decision depends on the order of rows, and keeps findings.

    The ledger's images come first, whether or not they are `present` in this run. New ones follow, by hash.
    """

    def __init__(self, rows: Sequence[HashedExample], ledger: Ledger, rules: SplitRules) -> None:
        self.ledger, self.rules = ledger, rules
        self.findings: list[SplitFinding] = []
        self.present: dict[int, IndexedImage] = {}
        numbers = {sha256: number for number, sha256 in enumerate(ledger.images["sha256"].tolist())}
        new: list[HashedExample] = []
        by_hash = sorted(range(len(rows)), key=lambda row: rows[row].sha256)
        for sha256, copies in groupby(by_hash, key=lambda row: rows[row].sha256):
            if image := self._merge_copies({row: rows[row].example for row in copies}):
                number = numbers.get(bytes.fromhex(sha256), len(ledger) + len(new))
                self.present[number] = image
                if number >= len(ledger):
                    new.append(rows[image.row])
        self.table = np.zeros(len(ledger) + len(new), IMAGE)
        self.table[: len(ledger)] = ledger.images
        hashes, fingerprints = self.table["sha256"], self.table["fingerprint"]
        for number, (_, sha256, fingerprint) in enumerate(new, len(ledger)):
            if len(fingerprint) != duplicates.SIZE:
                raise NestlingError(f"Image {sha256} has a fingerprint from another nestling release.")
            hashes[number], fingerprints[number] = bytes.fromhex(sha256), np.frombuffer(fingerprint, np.uint8)

    def example(self, image: int) -> Example:
        return self.present[image].example

    def sha256(self, image: int) -> bytes:
        return bytes(self.table["sha256"][image].tobytes())

    def labels_differ(self, first: int, second: int) -> bool:
        """Whether both are in this run, with labels that conflict and have no class in common."""
        if first not in self.present or second not in self.present:
            return False
        ours, theirs = self.example(first).labels, self.example(second).labels
        return self.rules.conflict(ours, theirs) and set(ours).isdisjoint(theirs)

    def is_new(self, image: int) -> bool:
        return image >= len(self.ledger)

    def report(self, image: int, kind: FindingKind, message: str, other: int | None = None) -> None:
        """Adds a finding, unless the image is not in this run and so has no row to point to."""
        if image in self.present:
            other_row = self.present[other].row if other in self.present else None
            self.findings.append(SplitFinding(self.present[image].row, kind, message, other_row))

    def memberships(self, images: Iterable[int]) -> list[tuple[int, int]]:
        """Pairs of (image, group): as these images' rows say or, where they say nothing, as in the ledger."""
        declared = [(image, group) for image in images for group in self.present[image].groups]
        regrouped = {image for image, _ in declared}
        return sorted(declared + [pair for pair in self.ledger.members.tolist() if pair[0] not in regrouped])

    def extended_ledger(self, splits: dict[int, SplitName], included: Iterable[int]) -> Ledger:
        """The ledger with the new images of `splits` appended, and with the groups of the `included` ones."""
        added = sorted(filter(self.is_new, splits))
        self.table["split"][added] = [SPLITS.index(splits[image]) for image in added]
        kept = np.concatenate([np.arange(len(self.ledger)), np.array(added, int)])
        members = np.array(self.memberships(included), MEMBER)
        members = members[np.isin(members["image"], kept)]
        members["image"] = np.searchsorted(kept, members["image"])
        return Ledger(self.table if len(kept) == len(self.table) else self.table[kept], members)

    def _merge_copies(self, copies: dict[int, Example]) -> IndexedImage | None:
        """Makes one image of the rows that list the same file, or none if their labels conflict."""
        first = min(copies, key=lambda row: not copies[row].confirmed)
        conflicting = [row for row in copies if self.rules.conflict(copies[row].labels, copies[first].labels)]
        if conflicting:
            for row, example in copies.items():
                other = first if row in conflicting else conflicting[0]
                message = (
                    f"The same file is labelled both {example.label!r} and {copies[other].label!r}, "
                    "so it is left out. Keep one label."
                )
                self.findings.append(SplitFinding(row, "conflicting_labels", message, other))
            return None
        message = "This is the same file as another image, so it counts once."
        self.findings.extend(SplitFinding(row, "duplicate", message, first) for row in copies if row != first)
        requested = min(
            (each.split for each in copies.values() if each.split), key=SPLITS.index, default=None
        )
        groups = {group_key(each.group) for each in copies.values() if each.group}
        return IndexedImage(first, copies[first], requested, tuple(sorted(groups)))


def _has_too_few_objects(sizes: Counter[int]) -> bool:
    """Whether a class whose objects have so many images each is nearly all one, or cannot fill the splits."""
    return len(sizes) < len(SPLITS) or max(sizes.values()) > _CROWD_SHARE * sizes.total()


class NearDuplicates:
    """Sorts the pairs of near duplicates by what they mean for the split.

    Under a steady camera, different parts make near duplicates. Likeness must then neither overrule what
    people said of the images, nor put a whole class in one split, which would leave it out of the model.
    """

    def __init__(self, index: ImageIndex) -> None:
        groups = defaultdict(set)
        for image, group in index.memberships(index.present):
            groups[image].add(group)
        self.pairs: list[list[int]] = [
            [first, second]
            for first, second in duplicates.near_duplicates(index.table["fingerprint"]).tolist()
            if not (first in groups and second in groups and groups[first].isdisjoint(groups[second]))
        ]
        """All but those whose declared groups differ."""
        agreeing = [pair for pair in self.pairs if not index.labels_differ(*pair)]
        crowded = self._crowded(index, agreeing)
        self.linked = [pair for pair in agreeing if pair[0] not in crowded]
        """Those that must share a split."""
        self.divided = [pair for pair in agreeing if pair[0] in crowded]
        """Those that may be parted, so that their class can fill every split."""

    @staticmethod
    def _crowded(index: ImageIndex, pairs: list[list[int]]) -> set[int]:
        """The images of the connected sets that hold nearly all of a class, or leave it too few to split."""
        components = duplicates.components(np.array(pairs, np.intp).reshape(-1, 2), len(index.table))
        if np.bincount(components).max(initial=0) < _CROWD_IMAGES:
            return set()
        by_class: dict[str, Counter[int]] = defaultdict(Counter)
        for image, indexed in index.present.items():
            for name in indexed.example.labels:
                by_class[name][int(components[image])] += 1
        crowds = [
            component
            for sizes in filter(_has_too_few_objects, by_class.values())
            for component, size in sizes.items()
            if size >= _CROWD_IMAGES
        ]
        return set(np.flatnonzero(np.isin(components, crowds)).tolist())


class MustLinkGraph:
    """Propagates the ledger's splits along must-link constraints, by breadth-first search.

    The nodes are the images and, numbered below 0, the declared groups. Edges join near duplicates, and each
    group to its members. An image that would join two splits is left out, and the others are `included`.
    """

    def __init__(self, index: ImageIndex, near_duplicates: list[list[int]]) -> None:
        self.splits = {image: SPLITS[at] for image, at in enumerate(index.ledger.images["split"].tolist())}
        self._index = index
        self._left_out: set[int] = set()
        self._neighbours: dict[int, list[int]] = defaultdict(list)
        group_nodes: dict[int, int] = {}
        memberships = [
            [image, group_nodes.setdefault(group, -1 - len(group_nodes))]
            for image, group in index.memberships(index.present)
        ]
        for first, second in near_duplicates + memberships:
            self._neighbours[first].append(second)
            self._neighbours[second].append(first)
        self._resolve_ledger_conflicts()
        self._propagate_to_new_images()
        self.included = index.present.keys() - self._left_out

    def components(self) -> Iterator[tuple[list[int], bool]]:
        """The connected sets of images within one split, or with none yet, and whether each has a group."""
        seen = set(self._left_out)
        for start in range(len(self._index.table)):
            if start in seen:
                continue
            seen.add(start)
            nodes, split = [start], self.splits.get(start)
            for node in nodes:
                for other in self._neighbours.get(node, ()):
                    if other not in seen and self.splits.get(other) == split:
                        seen.add(other)
                        nodes.append(other)
            yield [node for node in nodes if node >= 0], min(nodes) < 0

    def _resolve_ledger_conflicts(self) -> None:
        """A new group can join images of different splits. None moves, so the later split's are left out."""
        for group in [node for node in self._neighbours if node < 0]:
            if splits := [self.splits[image] for image in self._neighbours[group] if image in self.splits]:
                self.splits[group] = min(splits, key=SPLITS.index)
        for image in [node for node in self._neighbours if node >= 0 and not self._index.is_new(node)]:
            own = self.splits[image]
            for other in self._neighbours[image]:
                if SPLITS.index(self.splits.get(other, own)) < SPLITS.index(own):
                    self._leave_out(image, f"This image is in {own}, but {self._describe(other)}", other)
                    break

    def _propagate_to_new_images(self) -> None:
        queue = deque(
            node
            for node in sorted(self._neighbours)
            if self._index.is_new(node) and any(other in self.splits for other in self._neighbours[node])
        )
        while queue:
            image = queue.popleft()
            if image in self.splits or image in self._left_out:
                continue
            linked = {self.splits[other]: other for other in self._neighbours[image] if other in self.splits}
            if len(linked) > 1:
                one, other, *_ = sorted(linked.values(), reverse=True)
                self._leave_out(image, f"This image {self._describe(one)} and {self._describe(other)}", one)
                continue
            self.splits[image] = next(iter(linked))
            for other in self._neighbours[image]:
                if self._index.is_new(other):
                    queue.append(other)
                elif other not in self.splits:  # It is a group that has no split yet.
                    self.splits[other] = self.splits[image]
                    queue.extend(self._neighbours[other])

    def _describe(self, neighbour: int) -> str:
        link = "belongs to a group" if neighbour < 0 else "is a near duplicate of an image"
        return f"{link} in {self.splits[neighbour]}"

    def _leave_out(self, image: int, reason: str, other: int) -> None:
        self._left_out.add(image)
        message = f"{reason}. It would tie two splits, so it is left out."
        if not self._index.is_new(image):
            message += " `nestling resplit` splits the project afresh."
        self._index.report(image, "ties_splits", message, other)


def similarity_edges(
    rows: Sequence[HashedExample], features: Callable[[list[str]], Floats]
) -> list[HashEdge]:
    """The similarity graph of a run's distinct images. `features` gives a vector for each hash."""
    labels = {row.sha256: row.example.labels for row in rows}
    if not (hashes := sorted(labels)):
        return []
    edges = similarity_graph([features(hashes)], [labels[sha256] for sha256 in hashes])
    return [(hashes[first], hashes[second], distance) for first, second, distance in edges]


class FamilyConstraints:
    """Merges the must-link components along the similarity graph, and finds the test images that leak.

    Each included image ends up in one of three places: in `fixed`, if the ledger decides its split; in
    `leaked`, if it is a test image with a relative in another split; or in one of the `unassigned` families.
    """

    def __init__(self, index: ImageIndex, must_link: MustLinkGraph, edges: Iterable[HashEdge]) -> None:
        self.relative_of: dict[int, int] = {}
        """For each image that the similarity graph joined to others, the closest of them."""
        self._index, included = index, must_link.included
        self._over_cap: dict[str, Edge] = {}
        self._divided: list[Edge] = []
        self._families = Families(
            [index.example(image).labels if image in included else () for image in range(len(index.table))]
        )
        # Of the splits that the ledger gives a family's images, the first in SPLITS.
        self._family_splits: dict[int, SplitName] = {}
        for images, has_group in must_link.components():
            self._families.must_link(images, has_group=has_group)
            if images[0] in must_link.splits:
                self._family_splits[self._families.find(images[0])] = must_link.splits[images[0]]

        numbers = {index.sha256(image).hex(): image for image in included}
        graph = [Edge(numbers[a], numbers[b], d) for a, b, d in edges if a in numbers and b in numbers]
        test = [image for image in sorted(included) if must_link.splits.get(image) == "test"]
        self._merge(graph, _MAX_DISTANCE_ACROSS_SPLITS)
        if len(self._leaks(test)) > max(1, _LEAKY_SHARE * len(test)):
            self._merge(graph, 1)
        self._report_over_cap()

        self.leaked = self._leaks(test)
        self.fixed: dict[int, SplitName] = {}
        unassigned = defaultdict(list)
        for image in sorted(included - self.leaked.keys()):
            if (family := self._families.find(image)) in self._family_splits:
                self.fixed[image] = must_link.splits.get(image, self._family_splits[family])
            else:
                unassigned[family].append(image)
        self.unassigned: list[list[int]] = list(unassigned.values())

    def family_id(self, image: int) -> int:
        """From the hash of the family's oldest image, so it lasts from run to run. It fits a double."""
        return int.from_bytes(self._index.sha256(self._families.find(image))[:6])

    def report_leaking_classes(self, splits: Mapping[int, SplitName], divided: list[list[int]]) -> None:
        """Reports each class most of whose test images were parted from relatives in the other splits.

        `divided` are the near duplicates that were not kept together.
        """
        if not (divided or self._divided):
            return

        def objects_within(distance: float) -> list[int]:
            pairs = [[edge.first, edge.second] for edge in self._divided if edge.distance <= distance]
            pairs += ([image, self._families.find(image)] for image in splits)
            return list(map(int, duplicates.components(np.array(divided + pairs), len(self._index.table))))

        surely, perhaps = objects_within(_MAX_DISTANCE_ACROSS_SPLITS), objects_within(1)
        members = defaultdict(list)
        for image in sorted(splits):
            for name in self._index.example(image).labels:
                members[name].append(image)
        for name, images in sorted(members.items()):
            # Doubtful edges can chain half of a class of simple drawings, but not nearly all of it.
            objects = perhaps if _has_too_few_objects(Counter(perhaps[image] for image in images)) else surely
            trained = {objects[image]: image for image in images if splits[image] != "test"}
            tested = [image for image in images if splits[image] == "test"]
            leaked = [image for image in tested if objects[image] in trained]
            if leaked and len(leaked) >= len(tested) / 2:
                message = (
                    f"Class {name!r} seems to show too few objects to test on new ones: {len(leaked):,} of "
                    f"its {len(tested):,} test images, such as this, have a relative outside the test. Add "
                    "images of other objects or, if these do show different ones, say so in labels.group."
                )
                self._index.report(leaked[0], "flatters_test", message, trained[objects[leaked[0]]])

    def _leaks(self, test: list[int]) -> dict[int, SplitName]:
        """The test images whose family reaches into another split, each with that split."""
        splits = {image: self._family_splits[self._families.find(image)] for image in test}
        return {image: split for image, split in splits.items() if split != "test"}

    def _merge(self, graph: list[Edge], max_distance_across_splits: float) -> None:
        index, families = self._index, self._families
        for edge in graph:
            ends = {families.find(edge.first), families.find(edge.second)}
            splits = {self._family_splits[family] for family in ends if family in self._family_splits}
            if len(ends) == 1 or families.cannot_link(edge.first, edge.second):
                continue
            # Look-alikes with different labels may share a split, but none is moved or left out for that.
            is_placed = len(splits) > 1 or any(index.present[image].requested for image in edge[:2])
            if is_placed and index.labels_differ(edge.first, edge.second):
                continue
            if name := families.class_over_cap(edge.first, edge.second):
                self._over_cap.setdefault(name, edge)
                self._divided.append(edge)
                continue
            if len(splits) > 1 and edge.distance > max_distance_across_splits:
                continue
            families.union(edge.first, edge.second)
            if splits:
                self._family_splits[min(ends)] = min(splits, key=SPLITS.index)
            self.relative_of.setdefault(edge.first, edge.second)
            self.relative_of.setdefault(edge.second, edge.first)
            message = "This image seems to show the same object as another, so they count as one family."
            index.report(edge.second, "relative", message, edge.first)

    def _report_over_cap(self) -> None:
        for name, edge in self._over_cap.items():
            message = (
                f"This image seems to show the same object as another, but class {name!r} has too few "
                "objects to keep them together, so its figures may be too good. Add images of other objects."
            )
            self._index.report(edge.second, "too_few_objects", message, edge.first)
