"""Accounts for the columns that are not the image, the label or the split, and keeps their cells.

Such a column is harmless, or else the file is refused until a setting says what the column means.
"""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from nestling.core.dataset.examples import Example, shared_columns
from nestling.core.labels import fields
from nestling.core.labels.fields import as_flag, normalised, split_of, words_of
from nestling.core.labels.locating import is_reference, is_writable
from nestling.core.labels.reading import LabelSource, RawRow, listed, quoted

_INCLUDES = re.compile("confiden|presen|keep|includ|usable|^use$|valid|verified|accept|approv|correct")
_EXCLUDES = re.compile(
    f"exclu|delet|ignor|skip|discard|reject|remov|absent|negat|bad$|corrupt|(not|un|in|dis)({_INCLUDES.pattern})"
)


@dataclass
class _Column:
    rows: int = 0
    images: Counter[str] = field(default_factory=Counter)
    """How many images have each value."""
    labels: dict[str, str] = field(default_factory=dict)
    """The first label beside each value."""
    values: dict[str, str] = field(default_factory=dict)
    """The first value beside each label."""
    mixed: bool = False
    """Some value occurs with two labels."""
    varies: bool = False
    """Some label occurs with two values, so the column says something that the label does not."""
    other_files: list[str] = field(default_factory=list)

    @property
    def filled(self) -> list[str]:
        return [value for value in self.images if value]

    @property
    def has_many_small_sets(self) -> bool:
        sizes = [self.images[value] for value in self.filled]
        many = len(sizes) >= 30 or (len(sizes) >= 8 and sum(sizes) <= 2 * len(sizes) ** 2)
        return many and 10 * sum(size for size in sizes if size > 1) >= sum(sizes)


class OtherColumns:
    def __init__(self, source: LabelSource) -> None:
        self._source, self._limits = source, source.limits
        self._columns: dict[str, _Column] = defaultdict(_Column)
        self._groups = _Column()
        self._images: set[str] = set()
        self._dropped: set[str] = set()
        self._rows = 0

    def meets(self, setting: str, row: RawRow) -> bool | None:
        """Whether a row meets a setting's conditions. None if it has none of their columns."""
        results = []
        for wanted, equal, value in self._source.settings.conditions(setting):
            for name in fields.matching_names(wanted, row.columns):
                self._source.used.add((setting, wanted))
                self._source.note(name, "filter" if setting == "where" else "split")
                cell, flag = row.columns[name], as_flag(value)
                same = cell.casefold() == value.casefold() if flag is None else as_flag(cell or "0") == flag
                results.append(same == equal)
        return all(results) if results else None

    def add(self, row: RawRow, uri: str) -> dict[str, str]:
        """Takes note of a row's cells, and gives those that stay with its example."""
        self._rows += 1
        if not (row.columns or row.group):
            return shared_columns({})
        is_new, label, kept = uri not in self._images, row.label or "|".join(row.tags or ()), {}
        self._images.add(uri)
        self._groups.images[row.group] += is_new
        for name, cell in row.columns.items():
            if name not in self._columns and len(self._columns) >= self._limits.kept_columns:
                self._source.require_few_columns(row.line, len(self._columns) + 1)
                self._dropped.add(name)
            column, value = self._columns[name], cell[: self._limits.kept_length]
            most = self._limits.classes if name in self._dropped else self._limits.kept_values
            if value not in column.images and len(column.images) >= most:
                self._dropped.add(name)
                continue
            column.rows += 1
            column.images[value] += is_new
            column.mixed |= column.labels.setdefault(value, label) != label
            column.varies |= column.values.setdefault(label, value) != value
            if column.rows < 5 and is_reference(cell) and not (uri.endswith(cell) or cell.endswith(row.ref)):
                column.other_files.append(cell)
            if name and cell and cell == value and name not in self._dropped and is_writable(name + cell):
                kept[name[: self._limits.kept_length]] = cell
        return shared_columns(kept)

    def finish(self, rows: list[Example]) -> None:
        source = self._source
        if self._dropped:
            for row in rows:
                row.columns = shared_columns({n: c for n, c in row.columns.items() if n not in self._dropped})
            source.warn(f"These columns are past the limits, and not kept: {listed(sorted(self._dropped))}.")
        unused = {
            name: column
            for name, column in self._columns.items()
            if source.columns.get(name) == "ignored" and not source.names("ignore", name) and column.filled
        }
        if not source.stored and rows:
            self._ask({} if source.is_ours else unused, {name for row in rows for name in row.labels})

    def _ask(self, unused: dict[str, _Column], classes: set[str]) -> None:
        """Refuses the file, with every open question and one line of settings that answers them all."""
        doubts = {name: d for name, column in unused.items() if (d := self._doubt(name, column, classes))}
        rest = {n: c for n, c in unused.items() if n not in doubts and not fields.is_harmless(n, c.filled)}
        finer = [] if self._source.attribute else [n for n, column in rest.items() if _divides(column)]
        for name in finer:
            doubts[name] = "divides the classes. If it is the label, set labels.attribute", "ignore", name
        if len(finer) > 1 or (finer and len(classes) == 1):  # As the ranks of a taxonomy do.
            finest = max(reversed(finer), key=lambda name: len(rest[name].images))
            doubts |= {name: (doubts[name][0], "attribute", finest) for name in finer}
        if not self._source.settings.group:
            doubts |= self._group_doubt({name: column for name, column in rest.items() if name not in doubts})
        settings: dict[str, dict[str, None]] = defaultdict(dict)
        for _, setting, value in doubts.values():
            settings[setting][value.replace(",", "*") if setting == "ignore" else value] = None
        if doubts:
            lines = [f"{quoted(name)} {doubt}." for name, (doubt, _, _) in doubts.items()][:12]
            raise self._source.question(
                f"{self._source.name} has columns that could change the result. {' '.join(lines)} "
                "Name in labels.ignore any column that does not matter.",
                **{setting: ",".join(values) for setting, values in settings.items()},
            )

    def _doubt(self, name: str, column: _Column, classes: set[str]) -> tuple[str, str, str] | None:
        """What the column may mean, with the likeliest setting and its value."""
        source, values, key = self._source, column.filled, normalised(name)
        states = {as_flag(value or "0") for value in [*column.images, *[""] * (column.rows < self._rows)]}
        is_flag, harmless = states == {True, False}, fields.is_harmless(name, values)
        if is_flag and (_EXCLUDES.search(key) or _INCLUDES.search(key)):
            return "may rule some rows out", "where", f"{name}={int(not _EXCLUDES.search(key))}"
        if _EXCLUDES.search(key) and "" in column.images and fields.are_stamps(values):  # `deleted_at`
            return "may rule some rows out", "where", f"{name}="
        verdicts = [v for v in values if v.isalpha() and _EXCLUDES.match(v.casefold()) and v not in classes]
        if verdicts and column.varies and len(values) < 8:
            return "may rule some rows out", "where", ",".join(f"{name}!={value}" for value in verdicts)
        splits, is_split = set(map(split_of, values[:50])) - {None}, "split" in source.columns.values()
        named = fields.names_a_partition(name) or (splits and fields.names_a_split_column(name))
        if len(splits) > 1 or (not is_split and len(column.images) > 1 and (named or "test" in splits)):
            how = "may be a split. To test on some rows, set labels.test to a condition such as"
            return f"{how} {quoted(f'{name}={min(values, key=column.images.__getitem__)}')}", "ignore", name
        if not (harmless or source.settings.image) and source.finds(column.other_files, False):
            image = next((name for name, role in source.columns.items() if role == "image"), name)
            return "names other images. Set labels.image to the column to learn from", "image", image
        repeats = 2 * sum(value in classes and not value.isdigit() for value in values) > len(values)
        suspect = not harmless and (is_flag or not fields.LABEL_WORDS.isdisjoint(words_of(name)))
        if (repeats or suspect) and column.varies and not source.attribute:
            return "may be the label (set labels.attribute) or rule rows out (labels.where)", "ignore", name
        return None

    def _group_doubt(self, columns: dict[str, _Column]) -> dict[str, tuple[str, str, str]]:
        groups = self._groups.filled
        found = [
            name
            for name, column in columns.items()
            if column.varies
            and len(column.filled) != len(groups)
            and max(map(column.images.__getitem__, column.filled)) > 1
            and (column.has_many_small_sets or fields.names_a_group(name))
        ]
        if found:
            # Patients hold lesions, so the coarsest of the many small sets is the safest.
            name = min(found, key=lambda n: (not columns[n].has_many_small_sets, len(columns[n].images)))
            doubt = "may name the object in each image, which must not be both trained and tested on"
            return {name: (f"{doubt}. If no column does, set labels.group=none", "group", name)}
        few = 0 < len(groups) < 5 and len(self._images) >= 5 * max(len(groups), 2)
        if few and "split" not in self._source.columns.values() and not self._source.is_ours:
            doubt = "has too few values to name objects, unless labels.group says so"
            return {"group": (doubt, "group", "none")}
        return {}


def _divides(column: _Column) -> bool:
    """Whether a column's words cut the classes into finer ones, each with several images."""
    words = not any(letter.isdigit() for value in column.filled for letter in value)
    return words and column.varies and not column.mixed and column.images.total() >= 3 * len(column.images)
