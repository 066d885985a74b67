"""The rules that every format shares: checked fields, one task, and one example for each image."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace

from nestling.core.dataset.examples import Example
from nestling.core.errors import InputError
from nestling.core.labels import fields
from nestling.core.labels.accounting import OtherColumns
from nestling.core.labels.classes import PLACEHOLDERS, ClassVocabulary, checked_name, one_spelling
from nestling.core.labels.fields import normalised, split_of
from nestling.core.labels.locating import UriResolver, heic_warnings
from nestling.core.labels.reading import (
    HarmlessTableError,
    LabelSource,
    NoLabelsError,
    RawRow,
    Reading,
    Skipped,
    UnusableRowError,
    listed,
    quoted,
)
from nestling.core.tasks import TaskName
from nestling.core.tasks.labels import LABEL_RULES

_BLANK = "has no label. If a blank stands for a class, name it, as in labels.blank=ok"

Locate = Callable[[list[Example]], list[Example]]


def collect(
    rows: Iterable[RawRow | Skipped], source: LabelSource, base: str, locate: Locate | None = None
) -> Reading:
    """Checks the rows of any format, chooses the task, and keeps one example for each image.

    `locate` sees every row before repeats are merged, as it may find that two rows name one image.
    """
    collector = _Collector(source, UriResolver(base, named=bool(source.settings.images_root)))
    for row in rows:
        collector.add(row)
    return collector.finish(locate)


class _Collector:
    def __init__(self, source: LabelSource, resolver: UriResolver) -> None:
        self._source = source
        self._resolver = resolver
        self._vocabulary = ClassVocabulary(source)
        self._rows: list[Example] = []
        self._free_text = bytearray()
        self._skipped: list[Skipped] = []
        self._attributes: set[str | None] = set()
        self._declared = True
        self._others = OtherColumns(source)

    def add(self, row: RawRow | Skipped) -> None:
        if isinstance(row, Skipped):
            self._skipped.append(row)
            return
        source = self._source
        unwanted = row.label.casefold() in PLACEHOLDERS and source.names("ignore", row.label)
        if unwanted or self._others.meets("where", row) is False:
            self._skipped.append(Skipped(row.line, "is left out by the settings", harmless=True))
            return
        if (tested := self._others.meets("test", row)) is not None:
            row.split = "test" if tested else row.split or "train"
        if source.settings.blank and row.confirmed and not (row.label.strip() or row.tags):
            row.label, row.tags = source.settings.blank, None
        if row.free_text and source.settings.separator:
            source.use("separator")
        if source.settings.images_root and not row.ref.startswith("s3://"):
            source.use("images_root")
        try:
            example = self._checked(row)
        except UnusableRowError as reason:
            # An image that a model could not answer, as `label` lists it, had no label to lose.
            self._skipped.append(Skipped(row.line, str(reason), not (row.confirmed or row.label or row.tags)))
            return
        self._rows.append(example)
        self._free_text.append(row.free_text)
        self._declared &= row.multi_label
        if row.attribute:
            self._source.note(row.attribute, "class")
        if len(self._attributes) < 2 and (example.label or example.tags):
            self._attributes.add(row.attribute)

    def finish(self, locate: Locate | None) -> Reading:
        self._divide_cells()
        if not self._source.stored:
            self._merge_spellings()
            self._require_labels()
        self._require_group()
        self._others.finish(self._rows)
        firsts, repeats = _by_image(locate(self._rows) if locate else self._rows)
        self._rows = []
        task = _choose_task(firsts, repeats, self._source, declared=self._declared)
        merge = self._merge_tags if task == "multi-label" else self._merge_classes
        # Each row is let go as it is merged, so that a million images are not held twice.
        merged = (merge(repeats.get(uri) or [firsts.pop(uri)]) for uri in list(firsts))
        examples = sorted(filter(None, merged), key=lambda example: example.line)
        self._skipped.sort(key=lambda skipped: skipped.line)
        classes = {name for example in examples for name in example.labels}
        # A manifest of corrections may do nothing but take tags away.
        if not examples or not (classes or self._declared):
            raise self._nothing_is_usable(examples)
        warnings = self._source.warnings + heic_warnings(example.uri for example in examples)
        attribute = self._attributes.pop() if len(self._attributes) == 1 else None
        columns = {
            name: "tag" if role == "class" and task == "multi-label" else role
            for name, role in self._source.columns.items()
        }
        if attribute and fields.matching_names(self._source.attribute, [attribute]):
            self._source.use("attribute")
        return Reading(examples, self._skipped, warnings, attribute, task, columns)

    def _checked(self, row: RawRow) -> Example:
        uri = self._resolver.resolve(row.ref.strip())
        if (split := split_of(row.split)) is None and normalised(row.split) not in ("", "unassigned"):
            reason = f"the split {quoted(row.split)} is not train, validation or test (see labels.test)"
            raise UnusableRowError(reason)
        group = checked_name(row.group, "group", self._source.limits.name_length) if row.group else ""
        label, tags = "", None
        if row.tags is not None:
            tags = self._vocabulary.names(row.tags, row)
        elif row.free_text and (row.label or row.confirmed):  # A model's blank is no answer at all.
            label = self._vocabulary.cell(row)
        elif not (label := "".join(self._vocabulary.names((row.label,), row))):
            raise UnusableRowError("has no label")
        columns = self._others.add(row, uri)
        return Example(uri, label, row.line, group or None, split, row.confirmed, tags, columns)

    def _merge_spellings(self) -> None:
        renames = self._source.settings.rename
        counts = Counter(name for row in self._rows for name in _names(row))
        if merged := one_spelling(counts, {*renames, *renames.values()}):
            self._rows = [row.renamed(lambda name: merged.get(name, name)) for row in self._rows]
            pairs = ", ".join(f"{quoted(old)} as {quoted(new)}" for old, new in list(merged.items())[:12])
            self._source.warn(
                f"Spellings of one name are one class: {pairs}. To keep two apart, rename both."
            )

    def _require_labels(self) -> None:
        """Refuses classes that are dates, ids or a camera's name, or that may stand for a missing label."""
        source, guessed = self._source, self._source.guessed
        names = list({row.label: None for row in self._rows if row.label})
        headless = self._attributes == {None} and "image" in source.columns.values() and not source.attribute
        harmless = fields.is_harmless(guessed) or ((guessed or headless) and fields.are_stamps(names))
        unique = len(names) > max(5, 0.9 * len(self._rows))
        if harmless or (guessed and (unique or fields.is_id(guessed) or fields.names_a_group(guessed))):
            column = guessed or next(name for name, role in source.columns.items() if role == "class")
            message = f"{source.name}: no column looks like labels. If {quoted(column)} holds them, say so."
            raise source.question(
                message, HarmlessTableError if harmless else NoLabelsError, attribute=column
            )
        meant = {source.settings.blank, *source.settings.rename}
        found = [name for name in names if name.casefold() in PLACEHOLDERS and name not in meant]
        if found and not source.is_ours:
            raise source.question(
                f"{source.name}: {listed(found)} may mean that an image has no label. To leave those images "
                "out, name it in labels.ignore. If it is a class, name it in labels.blank.",
                ignore=",".join(found),
            )

    def _require_group(self) -> None:
        source, wanted = self._source, self._source.settings.group_column
        groups = [name for name, role in source.columns.items() if role == "group"]
        found = fields.matching_names(wanted, groups) or (groups and source.is_ours)
        if wanted and self._rows and not found:
            raise InputError(
                f"{source.name} has no column {quoted(wanted)}. Set labels.group to one that it has "
                f"({listed(source.columns) or 'it has no columns'}), or to none."
            )

    def _divide_cells(self) -> None:
        kept = []
        for row, free_text in zip(self._rows, self._free_text, strict=True):
            try:
                names = self._vocabulary.divide(row.label) if free_text and row.label else row.labels
            except UnusableRowError as reason:
                self._skipped.append(Skipped(row.line, str(reason)))
            else:
                kept.append(row if names == row.labels else replace(row, label="", tags=names))
        self._rows = kept

    def _merge_tags(self, rows: list[Example]) -> Example | None:
        if self._skip_conflicts(rows, ("split", "group")):
            return None
        tags: set[str] = set()
        for row in rows:
            if row is not rows[0] and tags.issuperset(_names(row)):
                self._skip_repeat(row, rows[0])
            tags.update(_names(row))
        one = _merged(rows)
        # A person who agreed to one of an image's tags has not agreed to the others.
        confirmed = all(any(r.confirmed and tag in r.labels for r in rows) for tag in tags) and one.confirmed
        return replace(one, confirmed=confirmed).with_tags(tags)

    def _merge_classes(self, rows: list[Example]) -> Example | None:
        if len(rows) == 1 and rows[0].label:
            return rows[0]
        self._skipped.extend(Skipped(row.line, _BLANK) for row in rows if not _names(row))
        rows = [row for row in rows if _names(row)]
        if several := next((row for row in rows if len(row.labels) > 1), None):
            reason = f"the image has conflicting labels on line {several.line}: {listed(several.labels)}"
            self._skipped.extend(Skipped(row.line, reason) for row in rows)
            return None
        rows = [replace(row, label=row.labels[0], tags=None) for row in rows]
        if not rows or self._skip_conflicts(rows, ("label", "split", "group")):
            return None
        for row in rows[1:]:
            self._skip_repeat(row, rows[0])
        return _merged(rows)

    def _skip_repeat(self, row: Example, first: Example) -> None:
        reason = f"repeats the image and class of line {first.line}, so it counts once"
        self._skipped.append(Skipped(row.line, reason, harmless=True))

    def _skip_conflicts(self, rows: list[Example], names: tuple[str, ...]) -> bool:
        for name in names if len(rows) > 1 else ():
            lines = {value: row.line for row in reversed(rows) if (value := getattr(row, name))}
            if len(lines) > 1:
                first, second = sorted(lines, key=lines.__getitem__)[:2]
                reason = (
                    f"the same image has conflicting {name}s: {quoted(first)} on line {lines[first]} "
                    f"and {quoted(second)} on line {lines[second]}"
                )
                self._skipped.extend(Skipped(row.line, reason) for row in rows)
                return True
        return False

    def _nothing_is_usable(self, untagged: list[Example]) -> InputError:
        locate = "Each row needs an image and one class, such as: photos/jay.jpg,Blue Jay (in a .csv file)."
        skipped = self._skipped + [Skipped(example.line, "has no label") for example in untagged]
        if not skipped:
            return NoLabelsError(f"{self._source.name} is empty: it lists no images. {locate}")
        causes = []
        for reason, count in Counter(row.reason for row in skipped).most_common(3):
            line = next(row.line for row in skipped if row.reason == reason)
            more = f" and {count - 1:,} more" if count > 1 else ""
            causes.append(f"Line {line}{more}: {reason.rstrip('.')}.")
        if "labels." not in causes[0]:
            causes.append(locate)
        message = f"{self._source.name} has no usable row. {' '.join(causes)}"
        if "labels.images_root" in causes[0] and self._source.can_search:
            return self._source.question(message, images_root=".")
        return NoLabelsError(message)


def _names(row: Example) -> tuple[str, ...]:
    return row.labels if row.label or row.tags else ()


def _merged(rows: list[Example]) -> Example:
    if len(rows) == 1:
        return rows[0]
    return replace(
        rows[0],
        group=next((row.group for row in rows if row.group), None),
        split=next((row.split for row in rows if row.split), None),
        confirmed=any(row.confirmed for row in rows),
    )


def _by_image(rows: list[Example]) -> tuple[dict[str, Example], dict[str, list[Example]]]:
    """Each image's first row, and all the rows of those that have several."""
    firsts: dict[str, Example] = {}
    later = defaultdict(list)
    for row in rows:
        if firsts.setdefault(row.uri, row) is not row:
            later[row.uri].append(row)
    repeats = {uri: sorted([firsts[uri], *more], key=lambda row: row.line) for uri, more in later.items()}
    return firsts, repeats


def _choose_task(
    firsts: dict[str, Example], repeats: dict[str, list[Example]], source: LabelSource, *, declared: bool
) -> TaskName:
    """Decides whether images with several labels, or none, are slips or show that the labels are tags."""
    if source.settings.task != "auto":
        return LABEL_RULES[source.settings.task].task
    images, several, untagged = 0, [], []  # Each list has the first line of every image of its kind.
    disputed: list[int] = []
    agreed: list[int] = []  # The votes of several people agree, and the rows of an image's tags do not.
    for uri, first in firsts.items():
        rows = repeats.get(uri) or [first]
        answers = [names for row in rows if (names := _names(row))]
        images += bool(answers) or first.tags is not None
        if any(len(names) > 1 for names in answers):
            several.append(rows[0].line)
        elif len(answers) > 1:
            (disputed if len(set(answers)) > 1 else agreed).append(rows[0].line)
        elif not answers and first.tags is not None:
            untagged.append(rows[0].line)

    def many(lines: list[int], at_least: int, share: float) -> bool:
        return len(lines) >= max(at_least, share * images)

    # Writing two labels in one row takes intent, while a second row comes of any careless merge.
    lists = many(several, 3, 0.1) or many(several, 1, 0.25) or (source.stored and many(several, 2, 0.02))
    if source.wants_tags or declared or lists or (many(disputed, 5, 0.15) and len(disputed) > len(agreed)):
        return "multi-label"
    for lines, at_least, share, what in (
        (several, 2, 0.0, "have several labels, and the others have one"),
        (disputed, 10, 0.05, "are listed under several classes"),
        (untagged, 3, 0.1, "have no class, and the others have one"),
    ):
        if many(lines, at_least, share) and not source.stored:
            raise source.error(
                min(lines),
                f"this image and {len(lines) - 1:,} more {what}. If the labels are tags, set labels.task to "
                "multi-label. To leave these images out, set it to single-label.",
                task="multi-label" if many(lines, 2, 0.05) else "single-label",
            )
    return "single-label"
