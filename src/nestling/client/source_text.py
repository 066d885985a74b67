"""What was understood of a source, in words."""

from collections import defaultdict

from nestling.core.labels.reading import Reading, listed, quoted

SHOWN = 10


def headline(reading: Reading, classes: int) -> str:
    origin = f", labelled by {reading.attribute!r}" if reading.attribute else ""
    skipped = f" Skipped: {len(reading.skipped):,}." if reading.skipped else ""
    labels = f"with {classes:,} tags" if reading.task == "multi-label" else f"in {classes:,} classes"
    return f"{len(reading.examples):,} images {labels}{origin}.{skipped}"


def understood(reading: Reading) -> list[str]:
    task = "each image has one class"
    if reading.task == "multi-label":
        untagged = sum(not example.tags for example in reading.examples)
        task = "an image has any number of tags" + (f" ({untagged:,} with none)" if untagged else "")
    lines = [f"Task: {reading.task}, so {task}.", f"Declared splits: {_splits(reading)}."]
    if groups := {example.group for example in reading.examples if example.group}:
        lines.append(f"Groups: {len(groups):,}, each of which stays in one split.")
    if reading.files:
        lines.append(f"Files read: {listed(reading.files)}.")
    columns = defaultdict(list)
    for name, role in reading.columns.items():
        columns[role].append(name)
    ignored = columns.pop("ignored", [])
    if columns:
        lines.append(f"Columns used: {'; '.join(f'{listed(n)} ({role})' for role, n in columns.items())}.")
    if ignored:
        lines.append(f"Columns ignored: {listed(ignored)}.")
    return lines


def left_out(reading: Reading) -> list[str]:
    """The files passed over, the rows skipped and the images that do not exist."""
    by_reason = defaultdict(list)
    for file in reading.passed_over:
        by_reason[file.reason].append(file.path)
    files = [f"Passed over {listed(paths, 3)}: {_each(paths, why)}" for why, paths in by_reason.items()]
    # A class folder's files are its rows too, and are told once.
    told = {f"{quoted(file.path)} {file.reason}" for file in reading.passed_over}
    rows = [f"line {row.line}: {row.reason}" for row in reading.skipped if row.reason not in told]
    missing = [f"line {example.line}: {example.uri} does not exist" for example in reading.missing]
    return [*_first(files), *_first(rows), *_first(missing)]


def _splits(reading: Reading) -> str:
    if not reading.splits:
        return "none, so a run divides the images"
    free = len(reading.examples) - sum(reading.splits.values())
    counts = ", ".join(f"{split} {count:,}" for split, count in reading.splits.items())
    return counts + (f". A run divides the other {free:,}" if free else "")


def _each(paths: list[str], reason: str) -> str:
    return f"{'each' if len(paths) > 1 else 'it'} {reason.rstrip('.')}."


def _first(lines: list[str]) -> list[str]:
    more = len(lines) - SHOWN
    return [*lines[:SHOWN], f"and {more:,} more, which `check --json` lists"] if more > 0 else lines
