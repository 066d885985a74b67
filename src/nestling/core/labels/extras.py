"""The fields beside the image and its labels: the group, the split, and whether a person confirmed it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from nestling.core.dataset.splits import SplitName
from nestling.core.errors import InputError
from nestling.core.labels import fields
from nestling.core.labels.rows import Row, Source, listed, quoted
from nestling.core.labels.split_names import names_a_split_column, split_in, split_of

_OBJECTS = {
    *("patient", "subject", "person", "participant", "case", "study", "lesion", "slide", "specimen"),
    *("lot", "batch", "tile", "wafer", "serial", "board", "panel", "video", "clip", "sequence", "session"),
    *("individual", "group", "family", "plot"),
}
_IDS = {"id", "ids", "uid", "uuid", "no", "nr", "num", "number", "code", "key", "name"}
_NOT_OBJECTS = {"annotator", "annotation", "worker", "labeler", "labeller", "job", "project", "license"}
_MOST_WATCHED = 8
_MOST_VALUES = 50_000


@dataclass
class Roles:
    """The names of the fields that play each part."""

    group: str = ""
    split: str = ""
    confirmed: str = ""
    flags: dict[str, SplitName] = field(default_factory=dict)
    """Fields such as `is_valid`, with the split that each marks."""

    def __contains__(self, name: str) -> bool:
        return bool(name) and (name in (self.group, self.split, self.confirmed) or name in self.flags)

    def note(self, source: Source) -> None:
        for name in filter(None, (self.split, *self.flags)):
            source.note(name, "split")
        if self.group:
            source.note(self.group, "group")
        if self.confirmed:
            source.note(self.confirmed, "confirmed")


def find_roles(columns: Mapping[str, Sequence[str]], source: Source, *, labelled: bool) -> Roles:
    """`columns` has some filled cells of each. `labelled` says that the class is known to be elsewhere."""
    roles = Roles()
    if wanted := source.settings.group:
        roles.group = next(iter(fields.matching(wanted, columns)), "")
    for name, cells in columns.items():
        if name == roles.group or fields.names_a_label(name):
            continue
        if fields.plain(name) == "group" and not wanted:
            roles.group = name
        elif fields.plain(name) == "humanannotated":
            roles.confirmed = name
        elif fields.plain(name) in ("split", "mluse") or (not roles.split and _holds_splits(name, cells)):
            roles.split = name
    if not roles.split:
        roles.flags = _flags({n: c for n, c in columns.items() if n not in roles}, labelled=labelled)
    return roles


def names_an_object(name: str) -> bool:
    """True of `Tile ID` and `patient`, and not of `patient_age`."""
    name = fields.plain(name)
    return any(
        name.endswith(word + ending) and (ending or name == word)
        for word in _OBJECTS
        for ending in ("", *_IDS)
    )


def is_id(name: str) -> bool:
    *rest, last = fields.words(name) or ("",)
    return last in ("id", "uid", "uuid") and _NOT_OBJECTS.isdisjoint(rest) and not fields.names_a_label(name)


def _holds_splits(name: str, cells: Sequence[str]) -> bool:
    return names_a_split_column(name) and 2 * sum(split_of(cell) is not None for cell in cells) > len(cells)


def _flags(columns: Mapping[str, Sequence[str]], *, labelled: bool) -> dict[str, SplitName]:
    flags = [name for name, cells in columns.items() if cells and None not in map(fields.as_flag, cells)]
    marking = {name: split for name in flags if (split := split_of(name))}
    # Where the other columns are called `bus` or `is_bus`, one called `train` or `is_train` is a tag too.
    asks = {name: fields.words(name)[:1] == ("is",) for name in flags}
    if labelled or len(marking) == len(flags):
        return marking
    if any(asks[name] for name in flags if name not in marking):
        return {}
    return {name: split for name, split in marking.items() if asks[name]}


@dataclass
class _Watch:
    """An ignored field, followed to see whether it ties images together."""

    images: dict[str, str] = field(default_factory=dict)
    repeats: bool = False

    def see(self, value: str, row: Row) -> None:
        if len(self.images) < _MOST_VALUES and len(value) < 256:
            self.repeats |= self.images.setdefault(value, row.ref) != row.ref


class Extras:
    """Fills rows in from their other fields, and speaks up about those that look as if they matter."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._known: set[str] = set()
        self._watched: dict[str, _Watch] = {}
        self._splitting: set[str] = set()
        self._may_split: list[str] = []

    def fill(self, row: Row, others: Mapping[str, str], *, labelled: bool) -> None:
        """For a JSON record, whose keys may differ from every other's."""
        if others:
            columns = {name: [value] if value else [] for name, value in others.items()}
            roles = find_roles(columns, self._source, labelled=labelled)
            roles.note(self._source)
            self.apply(row, roles, others)

    def apply(self, row: Row, roles: Roles, others: Mapping[str, str]) -> None:
        row.group = others[roles.group] if roles.group else ""
        row.split = others[roles.split] if roles.split else _flagged(roles.flags, others)
        row.confirmed = not roles.confirmed or fields.is_confirmed(others[roles.confirmed])
        if not self._known.issuperset(others):
            self._meet(others)
        for name, watch in self._watched.items():
            if value := others.get(name):
                watch.see(value, row)
        self._splitting.update(name for name in self._may_split if split_of(others.get(name, "")))

    def finish(self) -> None:
        source = self._source
        ignored = [name for name, role in source.columns.items() if role == "ignored"]
        if source.settings.group and "group" not in source.columns.values() and source.columns:
            raise InputError(
                f"{source.name} has no column {quoted(source.settings.group)}. Set labels.group to one that "
                f"it has ({listed(source.columns)}), or leave it empty."
            )
        if "group" not in source.columns.values():
            for name in ignored:
                watch = self._watched.get(name)
                if watch and watch.images and (names_an_object(name) or watch.repeats):
                    source.warn(
                        f"{quoted(name)} looks as if it names the object in each image, and is not used. If "
                        f"it does, set labels.group={quoted(name)}, so that no object is both trained and "
                        "tested on."
                    )
        if "split" not in source.columns.values():
            for name in filter(self._splitting.__contains__, ignored):
                source.warn(
                    f"{quoted(name)} is not used. If it divides the images, call it 'split' and have it say "
                    "train, validation or test."
                )

    def _meet(self, others: Mapping[str, str]) -> None:
        for name in others:
            if name in self._known or len(self._known) > self._source.limits.classes:
                continue
            self._known.add(name)
            self._source.note(name, "ignored")
            if (names_an_object(name) or is_id(name)) and len(self._watched) < _MOST_WATCHED:
                self._watched[name] = _Watch()
            if split_in(name) or split_in(others[name]) or _divides(name):
                self._splitting.add(name)
            elif names_a_split_column(name):
                self._may_split.append(name)


def _divides(name: str) -> bool:
    return not {"split", "partition", "subset", "fold"}.isdisjoint(fields.words(name))


def _flagged(flags: Mapping[str, SplitName], others: Mapping[str, str]) -> str:
    if not flags or not any(others[name] for name in flags):
        return ""
    unmarked = "train" if "train" not in flags.values() else "" if "test" in flags.values() else "test"
    return next((split for name, split in flags.items() if fields.as_flag(others[name])), unmarked)
