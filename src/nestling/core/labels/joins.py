"""Joins a second table to a label file, by the id that both have."""

from collections import defaultdict
from itertools import product
from pathlib import PurePosixPath

from nestling.core.errors import InputError
from nestling.core.labels.columns import TableRecord, find_header
from nestling.core.labels.fields import IMAGE_NAMES, is_id, names_a_group, normalised
from nestling.core.labels.reading import LabelSource, quoted


def joined(
    left: list[TableRecord], right: list[TableRecord], name: str, source: LabelSource
) -> list[TableRecord]:
    """A left outer join of the table called `name`, on the two columns that share most of their values."""
    stem = PurePosixPath(name).stem
    (ours, rows), (theirs, others) = _headed(left, "column"), _headed(right, stem)
    ranks = {}
    for (at, mine), (to, other) in product(
        _keys(ours, rows, theirs).items(), _keys(theirs, others, ours).items()
    ):
        names, share = {normalised(ours[at]), normalised(theirs[to])}, len(mine & other) / len(mine)
        if share >= 0.5 and (len(mine) >= 0.9 * len(rows) or len(other) >= 0.9 * len(others)):
            # Two tables may each number their own rows as `id`, so `id` with `image_id` is the better pair.
            ranks[at, to] = (
                round(share, 1),
                len(names) == 1 and "id" not in names,
                len(names) * ("id" in names),
            )
    best = [pair for pair, rank in ranks.items() if rank == max(ranks.values())]
    if not best or (len(best) > 1 and not ranks[best[0]][1]):
        raise InputError(f"{name} and {source.name} share no one id. Give that column the same name in both.")
    at, to = best[0]
    source.warn(f"{name} is joined to {source.name} where its {quoted(theirs[to])} is {quoted(ours[at])}.")
    matches = defaultdict(list)
    for _, cells in others:
        matches[cells[to]].append(cells[:to] + cells[to + 1 :])
    added = [f"{stem}.{n}" if n in ours else n for place, n in enumerate(theirs) if place != to]
    body = ((line, cells + more) for line, cells in rows for more in matches.get(cells[at] or "\n", [[]]))
    return [(0, ours + added), *body]


def _headed(records: list[TableRecord], stem: str) -> tuple[list[str], list[TableRecord]]:
    """A table's header, made up if it has none, and its rows at that width."""
    if all(len(cells) == 1 for _, cells in records):
        records = [(line, cells[0].split()) for line, cells in records]
    start, header = find_header(records[:200])
    if records and not header:
        first = records[start][1]
        if not any(map(str.isdigit, first[0])) and "." not in "".join(first):
            start, header = start + 1, first
        else:
            header = ["id", *(stem if len(first) == 2 else f"{stem} {n}" for n in range(2, len(first) + 1))]
    return header, [(line, (cells + [""] * len(header))[: len(header)]) for line, cells in records[start:]]


def _keys(header: list[str], rows: list[TableRecord], other_header: list[str]) -> dict[int, set[str]]:
    """The values of each column that could be the id."""
    shared = {*map(normalised, other_header), *IMAGE_NAMES}
    places = [
        at for at, n in enumerate(header) if not at or is_id(n) or names_a_group(n) or normalised(n) in shared
    ]
    return {at: values for at in places[:20] if (values := {cells[at] for _, cells in rows} - {""})}
