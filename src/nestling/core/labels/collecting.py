"""The rules that every format shares: checked fields, one row for each image, and a limit on classes."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace

from nestling.core.datasets import SplitName
from nestling.core.errors import InputError
from nestling.core.labels.classes import placeholder_classes, similar_classes
from nestling.core.labels.fields import SPLIT_WORDS, plain
from nestling.core.labels.reading import Example, Reading, Skipped
from nestling.core.labels.references import Resolver, is_writable
from nestling.core.labels.rows import Row, Source, UnusableRowError, listed, quoted

# A few images listed under two classes are slips. This many are a multi-label file with a row for each label.
_MULTI_LABEL_IMAGES = 10
_MULTI_LABEL_SHARE = 0.2


def collect(rows: Iterable[Row | Skipped], source: Source, base: str) -> Reading:
    collector = _Collector(source, Resolver(base))
    for row in rows:
        collector.add(row)
    return collector.finish()


class _Collector:
    def __init__(self, source: Source, resolver: Resolver) -> None:
        self._source = source
        self._resolver = resolver
        self._examples: dict[str, Example] = {}
        self._repeats: dict[str, list[Example]] = defaultdict(list)
        self._skipped: list[Skipped] = []
        self._classes: dict[str, str] = {}
        self._trimmed: set[str] = set()
        self._attributes: set[str | None] = set()

    def add(self, row: Row | Skipped) -> None:
        if isinstance(row, Skipped):
            self._skipped.append(row)
            return
        try:
            example = self._checked(row)
        except UnusableRowError as reason:
            self._skipped.append(Skipped(row.line, str(reason)))
            return
        if len(self._attributes) < 2:
            self._attributes.add(row.attribute)
        if self._examples.setdefault(example.ref, example) is not example:
            self._repeats[example.ref].append(example)

    def finish(self) -> Reading:
        self._settle_repeats()
        self._skipped.sort(key=lambda skipped: skipped.line)
        if not self._examples:
            raise InputError(self._why_nothing_is_usable())
        examples = sorted(self._examples.values(), key=lambda example: example.line)
        classes = {example.label for example in examples}
        warnings = [*self._source.warnings, *similar_classes(classes), *placeholder_classes(classes)]
        if self._trimmed:
            warnings.append(f"Spacing around these class names was dropped: {listed(sorted(self._trimmed))}.")
        attribute = self._attributes.pop() if len(self._attributes) == 1 else None
        return Reading(examples, self._skipped, warnings, attribute)

    def _checked(self, row: Row) -> Example:
        ref = self._resolver.resolve(row.ref.strip())
        split = _split(row.split) if row.split else None
        group = self._name(row.group, "group") if row.group else ""
        label = self._classes.get(row.label) or self._class(row)
        return Example(ref, label, row.line, group or None, split, row.confirmed)

    def _class(self, row: Row) -> str:
        label = self._name(row.label, "class name")
        if not label:
            raise UnusableRowError("has no label")
        if label != row.label:
            self._trimmed.add(label)
        # Every row of a class shares one string, which matters at a million rows.
        label = self._classes.setdefault(label, label)
        if len(self._classes) > self._source.limits.classes:
            origin = f" in {quoted(row.attribute)}" if row.attribute else ""
            raise self._source.error(
                row.line,
                f"there are more than {self._source.limits.classes:,} classes{origin}, which is the limit. "
                "Merge some or, if these are not the classes, set labels.attribute to where they are.",
            )
        return label

    def _name(self, text: str, what: str) -> str:
        name = text.strip()
        if len(name) > self._source.limits.name_length:
            raise UnusableRowError(f"the {what} is longer than {self._source.limits.name_length} characters")
        if not is_writable(name):
            raise UnusableRowError(f"the {what} {quoted(name)} holds a character that is not text")
        return name

    def _settle_repeats(self) -> None:
        images = len(self._examples)
        disputed = []
        for ref, repeats in self._repeats.items():
            rows = sorted([self._examples.pop(ref), *repeats], key=lambda example: example.line)
            if conflict := _conflict(rows):
                self._skipped.extend(Skipped(row.line, conflict) for row in rows)
            else:
                self._examples[ref] = _merged(rows)
                reason = f"repeats the image and class of line {rows[0].line}, so it counts once"
                self._skipped.extend(Skipped(row.line, reason) for row in rows[1:])
            if any(row.label != rows[0].label for row in rows):
                disputed.append(rows[0].line)
        if len(disputed) >= max(_MULTI_LABEL_IMAGES, _MULTI_LABEL_SHARE * images):
            found = (
                f"this image and {len(disputed) - 1:,} more are listed under several classes (multi-label)"
            )
            raise self._source.wrong_task(min(disputed), found)
        if disputed:
            self._source.warn(
                f"Images listed with conflicting labels are left out: {len(disputed):,}, "
                f"the first on line {min(disputed)}. Keep one row for each."
            )

    def _why_nothing_is_usable(self) -> str:
        mend = "Each row needs an image and one class, such as: photos/jay.jpg,Blue Jay (in a .csv file)."
        if not self._skipped:
            return f"{self._source.name} is empty: it lists no images. {mend}"
        counts = Counter(skipped.reason for skipped in self._skipped)
        causes = []
        for reason, count in counts.most_common(3):
            line = next(skipped.line for skipped in self._skipped if skipped.reason == reason)
            more = f" and {count - 1:,} more" if count > 1 else ""
            causes.append(f"Line {line}{more}: {reason.rstrip('.')}.")
        return f"{self._source.name} has no usable row. {' '.join(causes)} {mend}"


def _split(text: str) -> SplitName | None:
    word = plain(text)
    if word in ("", "unassigned"):
        return None
    if word not in SPLIT_WORDS:
        raise UnusableRowError(f"the split {quoted(text)} is not train, validation or test")
    return SPLIT_WORDS[word]


def _conflict(rows: list[Example]) -> str | None:
    for field in ("label", "split", "group"):
        lines = {value: row.line for row in reversed(rows) if (value := getattr(row, field))}
        if len(lines) > 1:
            first, second = sorted(lines, key=lines.__getitem__)[:2]
            return (
                f"the same image has conflicting {field}s: {quoted(first)} on line {lines[first]} "
                f"and {quoted(second)} on line {lines[second]}"
            )
    return None


def _merged(rows: list[Example]) -> Example:
    return replace(
        rows[0],
        group=next((row.group for row in rows if row.group), None),
        split=next((row.split for row in rows if row.split), None),
        confirmed=any(row.confirmed for row in rows),
    )
