"""Stratified group assignment: puts each new family of images whole into train, validation or test.

Families are assigned greedily, each to the split that is furthest below its share of the family's classes.
scikit-learn's StratifiedGroupKFold cannot do this, as it takes no earlier splits, no requests and no tags.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from nestling.analysis.splits.constraints import (
    FamilyConstraints,
    HashedExample,
    HashEdge,
    ImageIndex,
    IndexedImage,
    MustLinkGraph,
    NearDuplicates,
    SplitFinding,
)
from nestling.analysis.splits.ledger import Ledger
from nestling.core.dataset.splits import SPLITS, SplitName, too_small
from nestling.core.errors import InputError
from nestling.core.settings.schema import SplitSettings
from nestling.core.tasks.split_rules import NO_CLASS, SplitRules
from nestling.core.wording import counted

Candidates = tuple[SplitName, ...]
ImageSplits = dict[int, SplitName]
"""By the images' numbers in the `ImageIndex`."""


@dataclass(frozen=True)
class Assignment:
    """`splits` and `families` have a value for each row. None means left out, and a finding says why."""

    splits: list[SplitName | None]
    families: list[int | None]
    classes: list[str]
    """Those that are large enough to keep."""
    findings: list[SplitFinding]
    ledger: Ledger
    changed: bool
    """Whether the ledger must be stored again."""


def assign(
    rows: Sequence[HashedExample],
    ledger: Ledger,
    settings: SplitSettings,
    rules: SplitRules,
    edges: Iterable[HashEdge] = (),
) -> Assignment:
    """Gives each row its split. It is a pure function, whose result does not depend on the order of rows."""
    index = ImageIndex(rows, ledger, rules)
    duplicates = NearDuplicates(index)
    _report_near_duplicates(index, duplicates)
    must_link = MustLinkGraph(index, duplicates.linked)
    families = FamilyConstraints(index, must_link, edges)
    included = (each for image, each in index.present.items() if image in must_link.included)
    requests = _SplitRequests(included, rules)

    splits = _stratify(index, families, requests, settings)
    _drop_unfit_for_test(index, families, requests, splits)
    _drop_or_keep_leaked(index, families, splits)
    classes = _drop_small_classes(index, splits)
    _report_unmet_requests(index, families, requests, splits)
    families.report_leaking_classes(splits, duplicates.divided)

    row_splits: list[SplitName | None] = [None] * len(rows)
    row_families: list[int | None] = [None] * len(rows)
    for image, split in splits.items():
        row = index.present[image].row
        row_splits[row], row_families[row] = split, families.family_id(image)
    extended = index.extended_ledger(splits, must_link.included)
    changed = len(extended) > len(ledger) or not np.array_equal(extended.members, ledger.members)
    findings = sorted(index.findings, key=lambda finding: finding.row)
    return Assignment(row_splits, row_families, classes, findings, extended, changed)


class _SplitRequests:
    """What the rows' `split` fields allow. A split that they leave empty for a class is carved from train."""

    def __init__(self, images: Iterable[IndexedImage], rules: SplitRules) -> None:
        self._strata = rules.strata
        requested: dict[str, Counter[SplitName | None]] = defaultdict(Counter)
        for image in images:
            for stratum in rules.strata(image.example.labels):
                requested[stratum][_valid_request(image)] += 1
        self.carved: dict[str, Candidates] = {}
        for stratum, counts in requested.items():
            missing = rules.missing_splits([split for split in SPLITS if counts[split]])
            if counts["train"] and counts[None] < len(missing):
                self.carved[stratum] = tuple(missing)
        if NO_CLASS in self.carved:
            # Images without a class need not be in every split, so they only fill one that no row asks for.
            used = {split for counts in requested.values() for split in counts}
            self.carved[NO_CLASS] = tuple(split for split in self.carved[NO_CLASS] if split not in used)

    def allowed(self, image: IndexedImage) -> Candidates:
        if (request := _valid_request(image)) != "train":
            return (request,) if request else SPLITS
        carved = {split for name in self._strata(image.example.labels) for split in self.carved.get(name, ())}
        return tuple(split for split in SPLITS if split == "train" or split in carved)

    def candidates(self, family: list[IndexedImage], *, by_similarity: bool) -> Candidates:
        """The splits that most members allow. A draw goes to train, where a duplicate inflates no score."""
        if len(family) == 1:
            candidates = self.allowed(family[0])
        else:
            votes = Counter(split for image in family for split in self.allowed(image))
            candidates = tuple(split for split in SPLITS if votes[split] == max(votes.values()))
            if votes[candidates[0]] < len(family):
                # Splits that were declared without knowing the relatives would, by majority, all be train.
                declared = {split for image in family if image.requested for split in self.allowed(image)}
                candidates = tuple(s for s in SPLITS if s in declared) if by_similarity else candidates[:1]
        if any(image.example.confirmed for image in family):
            return candidates
        return tuple(split for split in candidates if split != "test") or ("train", "validation")


def _valid_request(image: IndexedImage) -> SplitName | None:
    return None if image.requested == "test" and not image.example.confirmed else image.requested


def _stratify(
    index: ImageIndex, families: FamilyConstraints, requests: _SplitRequests, settings: SplitSettings
) -> ImageSplits:
    """The fixed images' splits, with one for each unassigned family."""
    splits, quotas = dict(families.fixed), _Quotas(settings, index.rules)
    for image, split in splits.items():
        quotas.add_fixed(index.present[image], split)
    class_sizes = Counter(name for image in index.present.values() for name in image.example.labels)
    queue = []
    for family in families.unassigned:
        members = [index.present[image] for image in family]
        quotas.expect(members)
        candidates = requests.candidates(
            members, by_similarity=any(i in families.relative_of for i in family)
        )
        # The most constrained and the largest go first, so that single images are left to even things out.
        freedom = len(candidates) - ("test" in candidates and not _all_confirmed(members))
        sizes = (class_sizes[name] for member in members for name in member.example.labels)
        rarity = min([index.rules.rare_class_size, *sizes])
        tie_break = hashlib.sha256(str(settings.seed).encode() + index.sha256(family[0])).digest()[:8]
        queue.append((freedom, rarity, -len(family), tie_break, family, candidates))
    queue.sort()
    for *_, family, candidates in queue:
        split = quotas.assign([index.present[image] for image in family], candidates)
        splits.update(dict.fromkeys(family, split))
    return splits


def _all_confirmed(family: list[IndexedImage]) -> bool:
    return all(image.example.confirmed for image in family)


class _Quotas:
    """Apportions each stratum's images among the splits by the Sainte-Laguë method."""

    def __init__(self, settings: SplitSettings, rules: SplitRules) -> None:
        self._shares = {
            "train": 1 - settings.validation - settings.test,
            "validation": settings.validation,
            "test": settings.test,
        }
        self._strata, self._is_optional = rules.strata, rules.is_optional
        self._counts: dict[str, dict[SplitName, int]] = defaultdict(lambda: dict.fromkeys(SPLITS, 0))
        self._totals: Counter[str] = Counter()
        self._families_left: Counter[str] = Counter()
        self._confirmed: dict[str, Counter[SplitName]] = defaultdict(Counter)
        self._guessed: set[str] = set()

    def add_fixed(self, image: IndexedImage, split: SplitName) -> None:
        self._totals.update(self._strata(image.example.labels))
        self._count(image, split)

    def expect(self, family: list[IndexedImage]) -> None:
        """Announces a family. All must be announced before the first is assigned."""
        for stratum, size in self._sizes(family).items():
            self._totals[stratum] += size
            self._families_left[stratum] += 1

    def assign(self, family: list[IndexedImage], candidates: Candidates) -> SplitName:
        sizes, all_confirmed = self._sizes(family), _all_confirmed(family)
        # These strata need each of their remaining families to fill a split that is still empty.
        urgent = [s for s in sizes if self._families_left[s] <= list(self._counts[s].values()).count(0)]

        # Where a model gave most labels, test would take every confirmed one, and leave none to calibrate on.
        to_calibrate = all_confirmed and any(map(self._lacks_confirmed_validation, sizes))

        untested = all_confirmed and any(self._is_optional(s) and not self._counts[s]["test"] for s in urgent)

        def cost(split: SplitName) -> tuple[int, bool, float]:
            already_filled = sum(self._counts[stratum][split] > 0 for stratum in urgent)
            # Dividing by the totals makes a small stratum weigh as much as a large one.
            fullness = sum(
                size * (self._counts[stratum][split] + size / 2) / self._totals[stratum] ** 2
                for stratum, size in sizes.items()
            )
            unsuitable = split != "validation" if to_calibrate else split == "test" and not all_confirmed
            return (
                already_filled,
                unsuitable or (untested and split != "test"),
                fullness / self._shares[split],
            )

        split = min(reversed(candidates), key=cost)
        for image in family:
            self._count(image, split)
        for stratum in sizes:
            self._families_left[stratum] -= 1
        return split

    def _lacks_confirmed_validation(self, stratum: str) -> bool:
        """Whether it has labels from a model, and under a third of its confirmed ones outside test."""
        confirmed = self._confirmed[stratum]
        return (
            stratum in self._guessed
            and 2 * (confirmed["train"] + confirmed["validation"] + 1) <= confirmed["test"]
        )

    def _sizes(self, family: list[IndexedImage]) -> Counter[str]:
        return Counter(stratum for image in family for stratum in self._strata(image.example.labels))

    def _count(self, image: IndexedImage, split: SplitName) -> None:
        """An unconfirmed image does not count in test, since it will be dropped from there."""
        for stratum in self._strata(image.example.labels):
            self._counts[stratum][split] += image.example.confirmed or split != "test"
            if image.example.confirmed:
                self._confirmed[stratum][split] += 1
            else:
                self._guessed.add(stratum)


def _drop_unfit_for_test(
    index: ImageIndex, families: FamilyConstraints, requests: _SplitRequests, splits: ImageSplits
) -> None:
    """Leaves out the images that followed their family into test, but must not be tested on."""
    for image in [image for image, split in splits.items() if split == "test"]:
        indexed = index.present[image]
        # A first run's `split` fields only divide the dataset. Later, train marks an image that was added
        # for being hard: it would bias the test, and in train it would teach the model the test's answers.
        is_addition = len(index.ledger) > 0 and index.is_new(image) and image in families.relative_of
        if not indexed.example.confirmed:
            message = "This image belongs in test, but no person confirmed its label, so it is left out."
            index.report(image, "unconfirmed", message)
            del splits[image]
        elif is_addition and indexed.requested == "train" and "test" not in requests.allowed(indexed):
            message = (
                "This image is marked train, but seems to show a test image's object, so it is left out."
            )
            index.report(image, "left_out_of_test", message)
            del splits[image]


def _drop_or_keep_leaked(index: ImageIndex, families: FamilyConstraints, splits: ImageSplits) -> None:
    """Leaked test images are left out, except that a class with no other test image keeps one."""
    tested = {name for image in splits if splits[image] == "test" for name in index.example(image).labels}
    for image, split in families.leaked.items():
        example, relative = index.example(image), families.relative_of.get(image)
        reason = f"This test image has a relative in {split}, such as another shot of the same object"
        if example.confirmed and (untested := [name for name in example.labels if name not in tested]):
            splits[image] = "test"
            tested.update(untested)
            message = (
                f"{reason}. It is used, since class {untested[0]!r} has no other test image, so its "
                "figures are too good. Add images of new objects, or use `nestling resplit`."
            )
            index.report(image, "flatters_test", message, relative)
        else:
            index.report(image, "left_out_of_test", f"{reason}, so it is left out of the figures.", relative)


def _drop_small_classes(index: ImageIndex, splits: ImageSplits) -> list[str]:
    """Leaves out each class that is missing from a split, and returns the others."""
    members = defaultdict(list)
    for image, indexed in index.present.items():
        for name in indexed.example.labels:
            members[name].append(image)
    problems, kept = [], []
    for name in sorted(members):
        usable = [image for image in members[name] if image in splits]
        missing = index.rules.missing_splits({splits[image] for image in usable})
        if not missing or (usable and index.rules.is_optional(name)):
            kept.append(name)
            continue
        problems.append(_why_too_small(name, len(usable), missing))
        for image in usable or members[name][:1]:
            if index.rules.drops_images_with_class:
                splits.pop(image, None)
            index.report(image, "class_too_small", problems[-1])
    if (needed := sum(not index.rules.is_optional(name) for name in kept)) < index.rules.min_classes:
        headline = (
            f"Training needs at least {counted(index.rules.min_classes, 'class')} with an image in each "
            f"split, and there {'is 1' if needed else 'are none'}."
        )
        tied = {finding.row for finding in index.findings if finding.kind == "ties_splits"}
        causes = Counter(f.message for f in index.findings if f.kind in ("ties_splits", "conflicting_labels"))
        details = [f"{count:,} of the images: {message}" for message, count in causes.most_common(1)]
        if any(not index.is_new(image) for image in index.present if index.present[image].row in tied):
            problems = [
                "The project's images were split before these groups or duplicates were known, and an image "
                "keeps its split. To split them afresh, use `nestling resplit`, and then run again."
            ]
        raise InputError(" ".join([headline, *(problems[:5] or ["Add images of another class."]), *details]))
    return kept


def _why_too_small(name: str, size: int, missing: list[SplitName]) -> str:
    if by_count := too_small({name: size}):
        return by_count[0]
    return (
        f"Class {name!r} has {counted(size, 'image')} but none for {' or '.join(missing)}, so it is left "
        f"out. Add at least {len(missing)} more: new, confirmed by a person, and neither near duplicates of "
        "the others nor in their groups."
    )


def _report_near_duplicates(index: ImageIndex, duplicates: NearDuplicates) -> None:
    """One finding for each image at most, as a burst of n photos has far more than n pairs."""
    present = index.present
    agreeing = {second: first for first, second in duplicates.linked if first in present}
    conflicting = {
        second: first
        for first, second in duplicates.pairs
        if first in present
        and second in present
        and index.rules.conflict(index.example(first).labels, index.example(second).labels)
    }
    for image, other in conflicting.items():
        message = (
            f"This image is labelled {index.example(image).label!r}, and a near duplicate of it "
            f"{index.example(other).label!r}. Check both labels."
        )
        index.report(image, "conflicting_labels", message, other)
    for image in agreeing.keys() - conflicting.keys():
        message = "This image is a near duplicate of another, so they are never used in different splits."
        index.report(image, "near_duplicate", message, agreeing[image])


def _report_unmet_requests(
    index: ImageIndex, families: FamilyConstraints, requests: _SplitRequests, splits: ImageSplits
) -> None:
    carved = {}
    for image, split in splits.items():
        indexed = index.present[image]
        _, example, requested, _ = indexed
        if requested in (None, split):
            continue
        if requested == "train" and split in requests.allowed(indexed):
            carved.update({name: image for name in example.labels if split in requests.carved.get(name, ())})
            continue
        if not index.is_new(image):
            why = "an image keeps its first split"
        elif requested == "test" and not example.confirmed:
            why = "no person confirmed its label"
        elif image in families.relative_of:
            why = "it seems to show the same object as images there, and one object must not be in two splits"
        else:
            why = "it stays with its group and its duplicates"
        index.report(image, "split_overruled", f"This image is in {split}, not {requested}: {why}.")
    for name, image in carved.items():
        missing = " or ".join(requests.carved[name])
        message = f"No image of class {name!r} is marked {missing}, so some marked train are used for that."
        index.report(image, "split_carved", message)
