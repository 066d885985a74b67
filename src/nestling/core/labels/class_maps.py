"""Names for numbered classes, from a file such as `label_map.json` or `classes.txt`."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from nestling.core.labels.fields import as_text, whole_number, words
from nestling.core.labels.reading import Limits, Reading
from nestling.core.labels.references import looks_like_image
from nestling.core.labels.rows import UnusableRowError, listed, quoted
from nestling.core.labels.stores import Store
from nestling.core.labels.vocabulary import checked_name

_NUMBER = re.compile(r"\d{1,9}|n\d{8}")
_ENDINGS = (".json", ".txt", ".csv", ".tsv", ".names")
_HINT = re.compile(r"class|label|categor|name|map|synset|words|dict|idx|index")
_SEPARATOR = re.compile(r"\s*[,;:\t]\s*|\s+")
_LARGEST = 4_000_000
_MOST_TRIED = 20


class _UnsureError(Exception):
    """The file lists names, but does not show which number each has."""


def with_names(reading: Reading, store: Store, folders: Iterable[str], limits: Limits) -> Reading:
    numbers = set(map(whole_number, reading.classes))
    if not numbers or not all(map(_NUMBER.fullmatch, numbers)):
        return reading
    maps, unfit = {}, []
    for name, ref in list(_candidates(store, folders, reading.files))[:_MOST_TRIED]:
        try:
            found = _parsed(store.read(ref, _LARGEST).decode("utf-8-sig"), name, numbers)
            names = {n: checked_name(found.get(n, ""), "name", limits.name_length) for n in numbers}
        except (ValueError, RecursionError, UnusableRowError, _UnsureError):
            unfit.append(name)
            continue
        if all(names.values()) and len(set(names.values())) == len(names):
            maps[name] = names
        elif any(names.values()):
            unfit.append(name)
    chosen = next(iter(maps), None)
    if chosen is None or any(names != maps[chosen] for names in maps.values()):
        if not maps and not unfit:
            return reading
        why = "disagree" if maps else "do not match them one for one"
        warning = f"The classes stay numbers, as the names in {listed(maps or unfit)} {why}."
        return replace(reading, warnings=[*reading.warnings, warning])
    first, names = min(numbers), maps[chosen]
    warning = f"The classes are named by {quoted(chosen)}: {first} is {quoted(maps[chosen][first])}."
    return replace(
        reading,
        examples=[e.renamed(lambda number: names[whole_number(number)]) for e in reading.examples],
        files=[*reading.files, chosen],
        warnings=[*reading.warnings, warning],
    )


def _candidates(store: Store, folders: Iterable[str], used: list[str]) -> Iterator[tuple[str, str]]:
    own = {path.rpartition("/")[2] for path in used}
    for folder in dict.fromkeys(folders):
        for name in store.files(folder, deep=False):
            lower = name.lower()
            if (
                lower.endswith(_ENDINGS)
                and _HINT.search(lower)
                and name not in own
                and "image" not in words(name)
            ):
                yield name, folder + name


def _parsed(text: str, name: str, numbers: set[str]) -> dict[str, str]:
    if name.lower().endswith(".json"):
        return _from_json(json.loads(text), numbers)
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    pairs = [pair for line in lines if (pair := _pair(line))]
    if any(looks_like_image(cell) for line in lines[:5] for cell in _SEPARATOR.split(line)):
        return {}
    if pairs and len(pairs) >= len(lines) - 1:
        # Other labels have a pair on each line too, but a map gives no number twice.
        return dict(pairs) if len(dict(pairs)) == len(pairs) else {}
    return {} if name.lower().endswith((".csv", ".tsv")) else _by_position(lines, numbers)


def _pair(line: str) -> tuple[str, str] | None:
    first, *rest = _SEPARATOR.split(line, maxsplit=1)
    if rest and _NUMBER.fullmatch(first):
        number, name = first, rest[0]
    elif last := re.fullmatch(r"(.+?)\s*[,;:\t]\s*(\d+)", line):
        number, name = last[2], last[1]
    else:
        return None
    return None if _NUMBER.fullmatch(name) else (number, name.strip("\"'"))


def _from_json(value: object, numbers: set[str]) -> dict[str, str]:
    if isinstance(value, list):
        if all(isinstance(part, str) for part in value):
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
    """A list may count from 0 or from 1, and only the numbers in use can say which."""
    from_zero, from_one = "0" in numbers, str(len(names)) in numbers
    if from_zero == from_one:
        raise _UnsureError
    return {str(at): name for at, name in enumerate(names, int(from_one))}
