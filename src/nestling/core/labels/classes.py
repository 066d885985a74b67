"""From a label as it is written to class names: lists in cells, separators, checks, and maps of numbers."""

import ast
import json
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any, TypeGuard

from nestling.core.labels.fields import as_text, whole_number, words_of
from nestling.core.labels.locating import FileStore, is_writable, looks_like_image
from nestling.core.labels.reading import LabelSource, RawRow, Reading, UnusableRowError, listed, quoted

_QUOTED_LIST = re.compile(r"""\[\s*(['"{\[].*)?\]|\(\s*['"].*\)|\{\s*['"].*\}""", re.DOTALL)
_BARE_LIST = re.compile(r"\[([^\[\]'\"]*,[^\[\]'\"]*|[-\d.\s]+)\]")
_LONGEST_LIST = 20_000

_LONGEST_CELL = 2048

_NEED_NO_SETTING = "|;"
_NEED_THE_SETTING = ",+ /&"

PLACEHOLDERS = {"na", "n/a", "nan", "null", "-", "--", "?", "tbd", "unlabelled", "unlabeled"}
_SPREADSHEET_ERROR = re.compile(
    r"#(N/?[AVD]|[^\W\d]/[^\W\d]|GETTING_DATA|[^\s\d][\w/]*[!?]|#+)|Err:\d+", re.IGNORECASE
)

_CLASS_NUMBER = re.compile(r"\d{1,9}|n\d{8}")
_MAP_NAME = re.compile(
    r"(?i)(class|label|categor|name|map|synset|words|dict|idx|index).*\.(json|txt|[ct]sv)$|\.names$"
)
_MAP_SEPARATOR = re.compile(r"\s*[,;:\t]\s*|\s+")
_LARGEST_MAP = 4_000_000
_MOST_MAPS_TRIED = 20


def fill_labels(row: RawRow, value: object, source: LabelSource) -> bool:
    """Gives the row its label or its tags. False if the value is neither, such as a list of boxes."""
    if not isinstance(value, str):
        return _fill_from_json(row, value, source)
    if value[:1] not in "[({" or (parsed := _parse_list(value)) is None:
        row.label, row.free_text = value, True
    elif not _fill_from_json(row, parsed, source):
        raise source.wrong_task(row.line, f"{quoted(value)} holds boxes or other annotations")
    return True


def is_flat(value: object) -> TypeGuard[list[Any]]:
    return isinstance(value, list) and not any(isinstance(part, dict | list) for part in value)


def is_names(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(part, str) for part in value)


def _fill_from_json(row: RawRow, value: object, source: LabelSource) -> bool:
    if isinstance(value, dict) and "choices" in value:
        value = value["choices"]
    if isinstance(value, dict) and all(mark in (0, 1) for mark in value.values()):
        row.tags = tuple(as_text(name) for name, mark in value.items() if mark)
    elif is_flat(value):
        tags = row.tags = tuple(map(as_text, value))
        numbers = all(re.fullmatch(r"-?\d+(\.\d+)?|true|false", tag) for tag in tags)
        if numbers and (len(set(tags)) < len(tags) or not all(tag.isdigit() for tag in tags)):
            raise source.error(
                row.line,
                f"the label {quoted(', '.join(tags))} is a list of flags, scores or coordinates. "
                "List the names of the image's tags, or give each tag a column of its own.",
            )
    else:
        row.label = as_text(value)
    return row.tags is not None or not isinstance(value, dict | list)


@lru_cache(maxsize=4096)
def _parse_list(text: str) -> object:
    """The list that pandas, NumPy or a labelling tool wrote into a cell. None if the text is a name."""
    if bare := _BARE_LIST.fullmatch(text):
        parts = bare[1].split("," if "," in text else None)
        return [re.sub(r"(?<=\d)\.0*$", "", part.strip()) for part in parts]
    if len(text) > _LONGEST_LIST or not _QUOTED_LIST.fullmatch(text):
        return None
    try:
        # NumPy leaves the commas out, and Python would join such neighbours into one name.
        value = ast.literal_eval(re.sub(r"(?<=[^,\s\[(:])(['\"])\s+(['\"])(?=[^,\])])", r"\1,\2", text))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return [{}] if "{" in text else None
    return list(value) if isinstance(value, tuple | set) else value


def checked_name(text: str, what: str, longest: int) -> str:
    # macOS writes é as two characters and most other software as one, and nobody can see which.
    name = unicodedata.normalize("NFC", text.strip())
    if len(name) > longest:
        raise UnusableRowError(f"the {what} is longer than {longest:,} characters")
    if not is_writable(name):
        raise UnusableRowError(f"the {what} {quoted(name)} holds a character that is not text")
    return name


class ClassVocabulary:
    """A source's class names: checked, counted against the limit, and each held in memory once.

    Whether a cell is one name or several shows only in the other cells, so cells are divided last.
    """

    def __init__(self, source: LabelSource) -> None:
        self._source = source
        self._names: dict[str, str] = {}
        self._lists: dict[tuple[str, ...], tuple[str, ...]] = {}
        self._cells: dict[str, str] = {}
        self._first_lines: dict[str, int] = {}
        self._divided: dict[str, tuple[str, ...]] = {}
        self._separators: tuple[str, ...] | None = None
        self._origin: str | None = None

    def names(self, written: tuple[str, ...], row: RawRow) -> tuple[str, ...]:
        """The checked names, sorted, with no repeats and no blanks."""
        if (known := self._lists.get(written)) is None:
            self._origin = row.attribute
            known = self._lists[written] = self._admit(written, row.line)
        return known

    def cell(self, row: RawRow) -> str:
        if (cell := self._cells.get(row.label)) is None:
            self._origin = row.attribute
            cell = self._cells[row.label] = checked_name(row.label, "class name", _LONGEST_CELL)
            self._first_lines.setdefault(cell, row.line)
            if self._separators is not None:
                self.divide(cell)
            elif len(self._cells) > self._source.limits.classes:
                for known in self._first_lines:
                    with suppress(UnusableRowError):
                        self.divide(known)
        return cell

    def divide(self, cell: str) -> tuple[str, ...]:
        if self._separators is None:
            self._separators = _find_separators(self._first_lines, self._source)
        if (names := self._divided.get(cell)) is None:
            parts = [cell] if self._is_error(cell) else _parts_of(cell, self._separators)
            names = self._divided[cell] = self._admit(parts, self._first_lines[cell])
        return names

    def _is_error(self, text: str) -> bool:
        return not self._source.stored and bool(_SPREADSHEET_ERROR.fullmatch(text))

    def _admit(self, written: Iterable[str], line: int) -> tuple[str, ...]:
        limits = self._source.limits
        checked = {text: checked_name(text, "class name", limits.name_length) for text in written}
        if error := next(filter(self._is_error, checked), None):
            raise UnusableRowError(f"has a spreadsheet's error, {quoted(error)}, in place of a label")
        names = {self._names.setdefault(name, name) for name in checked.values() if name}
        if len(self._names) > limits.classes:
            origin = f" in {quoted(self._origin)}" if self._origin else ""
            raise self._source.error(
                line,
                f"there are more than {limits.classes:,} classes{origin}, which is the limit. "
                "Merge some or, if these are not the classes, set labels.attribute to where they are. "
                "If each is a list of tags, set labels.separator.",
            )
        return tuple(sorted(names))


def _find_separators(cells: Mapping[str, int], source: LabelSource) -> tuple[str, ...]:
    """The characters that divide tags in a cell, as opposed to those that class names happen to hold.

    `cells` has each distinct label with its first line.
    """
    if source.settings.separator:
        return (source.settings.separator,)
    if source.settings.task == "single-label":
        return ()
    used = [mark for mark in _NEED_NO_SETTING if any(mark in cell for cell in cells)]
    if found := tuple(mark for mark in used if source.wants_tags or _parts_recur(cells, mark)):
        return found
    for mark in _NEED_THE_SETTING[: 3 if source.stored else None]:
        if cell := _list_of_others(cells, mark):
            raise source.error(
                cells[cell],
                f"{quoted(cell)} looks like several tags. If it is, set labels.separator={mark!r}. "
                "If it is the name of one class, set labels.task to single-label.",
                separator=mark,
            )
    if cell := next((cell for cell in cells if any(mark in cell for mark in _NEED_NO_SETTING)), None):
        source.warn(f"{quoted(cell)} is read as one class. If it lists tags, set labels.separator.")
    return ()


def _parts_of(cell: str, separators: Collection[str]) -> list[str]:
    parts = re.split("|".join(map(re.escape, separators)), cell) if separators else [cell]
    return [part.strip() for part in parts if part.strip()]


def _parts_recur(cells: Collection[str], mark: str) -> bool:
    """Whether the cells' parts occur in other cells too, as tags do and `tench; Tinca tinca` does not."""
    marked = [cell for cell in cells if mark in cell]
    counts = Counter(part for cell in cells for part in set(_parts_of(cell, _NEED_NO_SETTING)))
    recurring = sum(any(counts[part] > 1 for part in _parts_of(cell, _NEED_NO_SETTING)) for cell in marked)
    return 2 * recurring >= len(marked) > 0


def _list_of_others(cells: Collection[str], mark: str) -> str | None:
    """A cell such as `scab hole`, if many are like it: each part is used elsewhere, and may be left out.

    `Blue Jay` beside `Jay` is not, as nothing else is blue. Nor is `red apple` among red and green fruit,
    as there the colour is never left out and always comes first.
    """
    parts = {cell: _parts_of(cell, [mark]) for cell in cells}
    several = [cell for cell in cells if len(parts[cell]) > 1]
    counts = Counter(part for found in parts.values() for part in set(found))
    known = {frozenset(found) for found in parts.values()}
    movable = {parts[cell][0] for cell in several} & {parts[cell][-1] for cell in several}

    def is_list(found: frozenset[str]) -> bool:
        shared = sum(counts[part] > 1 for part in found)
        optional = any(found - {part} in known or frozenset([part]) in known for part in found)
        # A comma is rare in a name, so less is asked of it.
        enough = len(found) if mark in " /&" else 1
        return len(found) > 1 and shared >= enough and (optional or not movable.isdisjoint(found))

    lists = [cell for cell in several if is_list(frozenset(parts[cell]))]
    return lists[0] if 2 * len(lists) >= len(several) > 0 else None


def _spellings(names: Iterable[str]) -> list[list[str]]:
    """Each set of names that differ only in case, spacing or punctuation."""
    spellings = defaultdict(list)
    for name in sorted(set(names)):
        # A spreadsheet writes the class 1 as 1.0 in some rows, and a typist ends some with a full stop.
        plain = re.sub(r"\.0*$|[\u200b\ufeff]", "", whole_number(unicodedata.normalize("NFKC", name)))
        # The letters `a` and `A` are two classes, and so are `1-2` and `12`.
        words = re.sub(r"(?<=[^\W\d])[\s_-]+(?=\w)|(?<=\d)[\s_-]+(?=[^\W\d])", "", plain)
        spellings[words.casefold() if len(words) > 1 else words].append(name)
    return [alike for alike in spellings.values() if len(alike) > 1]


def similar_classes(names: Iterable[str]) -> list[str]:
    """Warnings for the spellings that stay apart, as those of two manifests do."""
    return [
        f"The classes {listed(alike)} differ only in case, spacing or punctuation, and are kept apart. "
        "If they are one class, merge them with labels.rename."
        for alike in _spellings(names)
    ]


def one_spelling(counts: Mapping[str, int], keep: Collection[str] = ()) -> dict[str, str]:
    """Maps each rarer spelling of a class to the commonest. The names in `keep` stay, and are preferred."""
    merged: dict[str, str] = {}
    for alike in _spellings(counts):
        best = max(alike, key=lambda name: (name in keep, counts[name], name.isascii(), -len(name)))
        merged |= {name: best for name in alike if name != best and name not in keep}
    return merged


def apply_class_map(reading: Reading, store: FileStore, folders: Iterable[str], longest: int) -> Reading:
    """Names numbered classes from a nearby file, such as `label_map.json` or `classes.txt`."""
    numbers = set(map(whole_number, reading.classes))
    if not numbers or not all(map(_CLASS_NUMBER.fullmatch, numbers)):
        return reading
    own, maps, unfit = {path.rpartition("/")[2] for path in reading.files}, {}, []
    near = ((name, folder) for folder in dict.fromkeys(folders) for name in store.files(folder, deep=False))
    likely = [(n, f) for n, f in near if _MAP_NAME.search(n) and "image" not in words_of(n) and n not in own]
    for name, folder in likely[:_MOST_MAPS_TRIED]:
        try:
            found = _parse_map(store.read(folder + name, _LARGEST_MAP).decode("utf-8-sig"), name, numbers)
            names = {n: checked_name(found.get(n, ""), "name", longest) for n in numbers}
        except (ValueError, RecursionError, UnusableRowError):
            unfit.append(name)
            continue
        if all(names.values()) and len(set(names.values())) == len(names):
            maps[name] = names
        elif any(names.values()):
            unfit.append(name)
    chosen, names = next(iter(maps.items()), ("", {}))
    if chosen and all(other == names for other in maps.values()):
        examples = [e.renamed(lambda number: names[whole_number(number)]) for e in reading.examples]
        reading = replace(reading, examples=examples, files=[*reading.files, chosen])
        first = min(numbers)
        reading.warnings.append(
            f"The classes are named by {quoted(chosen)}: {first} is {quoted(names[first])}."
        )
    elif maps or unfit:
        why = "disagree" if maps else "do not match them one for one"
        reading.warnings.append(f"The classes stay numbers, as the names in {listed(maps or unfit)} {why}.")
    return reading


def _parse_map(text: str, name: str, numbers: set[str]) -> dict[str, str]:
    if name.lower().endswith(".json"):
        return _from_json(json.loads(text), numbers)
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    pairs = [pair for line in lines if (pair := _pair(line))]
    if any(looks_like_image(cell) for line in lines[:5] for cell in _MAP_SEPARATOR.split(line)):
        return {}
    if pairs and len(pairs) >= len(lines) - 1:
        # Other labels have a pair on each line too, but a map gives no number twice.
        return dict(pairs) if len(dict(pairs)) == len(pairs) else {}
    return {} if name.lower().endswith((".csv", ".tsv")) else _by_position(lines, numbers)


def _pair(line: str) -> tuple[str, str] | None:
    first, *rest = _MAP_SEPARATOR.split(line, maxsplit=1)
    if rest and _CLASS_NUMBER.fullmatch(first):
        number, name = first, rest[0]
    elif last := re.fullmatch(r"(.+?)\s*[,;:\t]\s*(\d+)", line):
        number, name = last[2], last[1]
    else:
        return None
    return None if _CLASS_NUMBER.fullmatch(name) else (number, name.strip("\"'"))


def _from_json(value: object, numbers: set[str]) -> dict[str, str]:
    if isinstance(value, list):
        if is_names(value):
            return _by_position(value, numbers)
        return {as_text(p.get("id")): as_text(p.get("name")) for p in value if isinstance(p, dict)}
    if not isinstance(value, dict) or any(map(looks_like_image, value)):
        return {}
    if not numbers.isdisjoint(value):
        return {number: name for number, name in value.items() if isinstance(name, str)}
    for key in ("id2label", "label2id", "labels", "classes", "categories", "names"):
        if key in value:
            return _from_json(value[key], numbers)
    return {as_text(number): name for name, number in value.items() if isinstance(number, int)}


def _by_position(names: list[str], numbers: set[str]) -> dict[str, str]:
    """Numbers a list of names from 0 or from 1, whichever the numbers in use show."""
    from_zero, from_one = "0" in numbers, str(len(names)) in numbers
    if from_zero == from_one:
        raise ValueError("the list does not show which number each name has")
    return {str(at): name for at, name in enumerate(names, int(from_one))}
