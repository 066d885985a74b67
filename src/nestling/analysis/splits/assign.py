"""Gives each image of a run its split. A pure function of the run's rows, the ledger and the settings."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, field

import numpy as np

from nestling.analysis.splits.duplicates import near_duplicates
from nestling.analysis.splits.items import Finding, Item
from nestling.analysis.splits.kin import Kin, Likeness
from nestling.analysis.splits.ledger import Ledger
from nestling.analysis.splits.placing import Requests, place
from nestling.analysis.splits.roster import Roster
from nestling.analysis.splits.ties import Ties
from nestling.core.dataset.splits import SPLITS, SplitName, too_small
from nestling.core.errors import InputError
from nestling.core.settings.schema import Split

__all__ = ["Assignment", "Finding", "Item", "assign"]


@dataclass(frozen=True)
class Assignment:
    """`splits` is parallel to the items; None means left out, and a finding says why."""

    splits: list[SplitName | None]
    findings: list[Finding]
    ledger: Ledger
    changed: bool
    classes: list[str] = field(default_factory=list)
    """Those with an image in every split. A tag that is not here is dropped, and its images stay."""
    families: list[int | None] = field(default_factory=list)
    """Parallel to `splits`."""


def assign(
    items: Sequence[Item], ledger: Ledger, policy: Split, likenesses: Iterable[Likeness] = ()
) -> Assignment:
    roster = Roster(items, ledger)
    pairs = near_duplicates(roster.images["fingerprint"]).tolist()
    _report_near_duplicates(roster, pairs)
    ties = Ties(roster, pairs)
    believed = {image: entry for image, entry in roster.entries.items() if image not in ties.left_out}
    requests = Requests(believed.values())
    kin = Kin(roster, ties, likenesses)
    placed = kin.settled | place(kin.free, kin.settled, roster, requests, policy, kin.likened)
    _drop_unconfirmed_from_test(roster, placed)
    _drop_marked_train_from_test(roster, placed, requests, kin.likened)
    kin.fill_test(placed)
    classes = _drop_small_classes(roster, placed)
    _report_requests(roster, placed, requests, kin.likened)

    splits: list[SplitName | None] = [None] * len(items)
    families: list[int | None] = [None] * len(items)
    for image, split in placed.items():
        item = roster.entries[image].item
        splits[item], families[item] = split, kin.family(image)
    after = roster.ledger_with(placed, believed)
    changed = len(after) > len(ledger) or not np.array_equal(after.members, ledger.members)
    findings = sorted(roster.findings, key=lambda finding: finding.item)
    return Assignment(splits, findings, after, changed, classes, families)


def _report_near_duplicates(roster: Roster, pairs: list[list[int]]) -> None:
    """One finding for each image at most, as a burst of n photos has far more than n pairs."""
    agreeing, conflicting = {}, {}
    for first, second in pairs:
        if first in roster.entries and second in roster.entries:
            if roster.entries[first].label == roster.entries[second].label:
                agreeing[second] = first
            else:
                conflicting[second] = first
    for image, other in conflicting.items():
        message = (
            f"This image is labelled {roster.entries[image].label!r}, and a near duplicate of it "
            f"{roster.entries[other].label!r}. Check both labels."
        )
        roster.report(image, "conflicting_labels", message, other)
    for image, other in agreeing.items():
        if image not in conflicting:
            message = "This image is a near duplicate of another, so they are never used in different splits."
            roster.report(image, "near_duplicate", message, other)


def _drop_unconfirmed_from_test(roster: Roster, placed: dict[int, SplitName]) -> None:
    for image in [i for i, split in placed.items() if split == "test" and not roster.entries[i].confirmed]:
        del placed[image]
        message = "This image belongs in test, but no person confirmed its label, so it is left out."
        roster.report(image, "unconfirmed", message)


def _drop_marked_train_from_test(
    roster: Roster, placed: dict[int, SplitName], requests: Requests, likened: Set[int]
) -> None:
    """An image that is added for being hard must neither bias the test, nor teach the model its answers."""
    # A first run's `split` fields only divide the dataset.
    added = sorted(image for image in likened if 0 < roster.known <= image and placed.get(image) == "test")
    for image in added:
        entry = roster.entries[image]
        if entry.asked == "train" and "test" not in requests.choices(entry):
            del placed[image]
            message = (
                "This image is marked train, but seems to show a test image's object, so it is left out."
            )
            roster.report(image, "left_out_of_test", message)


def _drop_small_classes(roster: Roster, placed: dict[int, SplitName]) -> list[str]:
    images: dict[str, list[int]] = defaultdict(list)
    for image, entry in roster.entries.items():
        for label in entry.labels:
            images[label].append(image)
    problems, kept = [], []
    for label in sorted(images):
        usable = [image for image in images[label] if image in placed]
        counts = Counter(placed[image] for image in usable)
        if len(counts) == len(SPLITS):
            kept.append(label)
            continue
        problems.append(_why_too_small(label, counts))
        for image in usable or images[label][:1]:
            if roster.entries[image].tags is None:
                placed.pop(image, None)
            roster.report(image, "class_too_small", problems[-1])
    if len(kept) < 2:
        headline = (
            "Training needs at least 2 classes with an image in each split, "
            f"and there {'is 1' if kept else 'are none'}."
        )
        causes = Counter(
            f.message for f in roster.findings if f.kind in ("ties_splits", "conflicting_labels")
        )
        details = [f"{count:,} of the images: {message}" for message, count in causes.most_common(1)]
        raise InputError(" ".join([headline, *(problems[:5] or ["Add images of another class."]), *details]))
    return kept


def _why_too_small(label: str, counts: Counter[SplitName]) -> str:
    if by_count := too_small({label: counts.total()}):
        return by_count[0]
    missing = [split for split in SPLITS if not counts[split]]
    return (
        f"Class {label!r} has {counts.total():,} images but none for {' or '.join(missing)}, so it is left "
        f"out. Add at least {len(missing)} more: new, confirmed by a person, and neither near duplicates of "
        "the others nor in their groups."
    )


def _report_requests(
    roster: Roster, placed: dict[int, SplitName], requests: Requests, likened: Set[int]
) -> None:
    carved = {}
    for image, split in placed.items():
        entry = roster.entries[image]
        if entry.asked in (None, split):
            continue
        if entry.asked == "train" and split in requests.choices(entry):
            carved.update({label: image for label in entry.labels if split in requests.carved.get(label, ())})
            continue
        if image < roster.known:
            why = "an image keeps its first split"
        elif entry.asked == "test" and not entry.confirmed:
            why = "no person confirmed its label"
        elif image in likened:
            why = "it seems to show the same object as images there, and one object must not be in two splits"
        else:
            why = "it stays with its group and its duplicates"
        roster.report(image, "split_overruled", f"This image is in {split}, not {entry.asked}: {why}.")
    for label, image in carved.items():
        missing = " or ".join(requests.carved[label])
        message = f"No image of class {label!r} is marked {missing}, so some marked train are used for that."
        roster.report(image, "split_carved", message)
