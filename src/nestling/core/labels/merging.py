"""Several label files that are parts of one dataset, such as train.csv and test.csv."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from nestling.core.dataset.splits import SplitName
from nestling.core.errors import InputError
from nestling.core.labels.collecting import collect
from nestling.core.labels.reading import Reading, Skipped
from nestling.core.labels.rows import Row, Source, listed
from nestling.core.labels.split_names import split_of_path


def merged(readings: dict[str, Reading], source: Source, root: Path) -> Reading:
    """The files' lines are numbered on from one to the next, and each reason names its own file and line."""
    readings = _distinct(readings)
    splits = {path: split_of_path(path, exact=len(readings) == 1) for path in readings}
    by_split = None not in splits.values() and len(set(splits.values())) == len(splits)
    if len(readings) > 1 and not by_split and not _one_in_each_folder(readings):
        raise InputError(
            f"{source.name} holds several label files ({listed(readings)}). Give the right one as the source."
        )
    # A set whose only labelled part is called `train` has not been split at all.
    if set(splits.values()) <= {"train", None}:
        splits = dict.fromkeys(splits)
    parts = list(readings.values())
    if len(parts) == 1 and not any(splits.values()):
        return parts[0]
    whole = replace(source, settings=source.settings.model_copy(update={"task": parts[0].task}))
    reading = collect(_rows(readings, splits, whole), whole, str(root))
    absent = {example.uri for part in parts for example in part.missing}
    return replace(
        reading,
        warnings=list(
            dict.fromkeys([*(text for part in parts for text in part.warnings), *reading.warnings])
        ),
        columns={name: role for part in parts for name, role in part.columns.items()},
        files=list(dict.fromkeys(name for part in parts for name in part.files)),
        missing=[example for example in reading.examples if example.uri in absent],
    )


def _distinct(readings: dict[str, Reading]) -> dict[str, Reading]:
    """Some sets come with the same labels in two formats."""
    seen: dict[object, str] = {}
    for path, reading in readings.items():
        seen.setdefault(frozenset((e.uri, e.label, e.split, e.group) for e in reading.examples), path)
    return {path: readings[path] for path in seen.values()}


def _one_in_each_folder(readings: dict[str, Reading]) -> bool:
    refs = [example.uri for reading in readings.values() for example in reading.examples]
    return len({path.rpartition("/")[2] for path in readings}) == 1 and len(set(refs)) == len(refs)


def _rows(
    readings: dict[str, Reading], splits: dict[str, SplitName | None], source: Source
) -> Iterator[Row | Skipped]:
    before = 0
    for path, reading in readings.items():
        for e in reading.examples:
            source.count_row()
            split = e.split or splits[path] or ""
            yield Row(
                before + e.line, e.uri, e.label, reading.attribute, e.group or "", split, e.confirmed, e.tags
            )
        for row in reading.skipped:
            yield Skipped(before + row.line, f"{path} line {row.line}: {row.reason}")
        before += max(row.line for rows in (reading.examples, reading.skipped) for row in rows)
