"""Reading, merging and checking the partial documents that people write."""

import csv
import difflib
import tomllib
from collections.abc import Iterable, Mapping
from functools import reduce
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from nestling.core.errors import InputError
from nestling.core.settings.schema import Settings
from nestling.core.storage.released import RENAMED_SETTINGS, with_new_names

Layer = dict[str, Any]
_RENAME = "labels.rename."
_COSTS = "decision.costs."


def parse_toml(data: bytes, where: str) -> Layer:
    try:
        return with_new_names(tomllib.loads(data.decode("utf-8-sig")))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{where} is not valid TOML in UTF-8: {error}.") from error
    except RecursionError:
        raise InputError(f"{where} is nested too deeply. No setting needs more than a few levels.") from None


def parse_assignments(assignments: Iterable[str]) -> Layer:
    """Turn `gate.min_accuracy=0.9` and its like into a layer. Words need no quotes."""
    layers = []
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"{assignment!r} has no '='. Write key=value, such as gate.min_accuracy=0.9.")
        key = key.strip()
        if key in RENAMED_SETTINGS:
            raise InputError(f"settings: {key} has been renamed. Write {RENAMED_SETTINGS[key]}.")
        is_space = key == "labels.separator" and text.isspace()
        layers.append(nested(key, text if is_space else _value(key, text.strip())))
    return merge(*layers)


def nested(key: str, value: Any) -> Layer:
    """The layer that sets a dotted key. A class's name may hold dots, which in a cost need quotes."""
    path = key.split(".")
    if key.startswith(_RENAME):
        path = [*path[:2], key.removeprefix(_RENAME).strip('"')]
    elif key.startswith(_COSTS):
        path = next(csv.reader([key], delimiter="."))
        if len(path) > 4:
            raise InputError(f"settings: {key} has too many parts. Put a name with a dot in double quotes.")
    for part in reversed(path):
        value = {part: value}
    return dict(value)


def _value(key: str, text: str) -> Any:
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text
    except RecursionError:
        raise InputError(f"settings: the value of {key} is nested too deeply.") from None
    default = "" if key.startswith(_RENAME) else _defaults().get(key)
    # An attribute may well be called 2024-01-01 or true.
    return text if isinstance(default, str) and not isinstance(value, str) else value


def merge(*layers: Mapping[str, Any]) -> Layer:
    """Later layers win, key by key, whichever of its names each gives a setting."""
    return reduce(_merge_two, map(with_new_names, layers), {})


def _merge_two(under: Layer, over: Mapping[str, Any]) -> Layer:
    merged = dict(under)
    for key, value in over.items():
        both_tables = isinstance(value, dict) and isinstance(under.get(key), dict)
        merged[key] = _merge_two(under[key], value) if both_tables else value
    return merged


def flatten(layer: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in layer.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def resolve(*layers: Mapping[str, Any], where: str = "settings") -> Settings:
    try:
        return Settings.model_validate(merge(*layers))
    except ValidationError as error:
        raise _refusal(error.errors(), where) from error


def check_layer(layer: Layer, where: str) -> None:
    """Check each value by itself. Rules between values must wait for the layers beneath."""
    try:
        Settings.model_validate(layer)
    except ValidationError as error:
        if faults := [fault for fault in error.errors() if fault["type"] != "value_error"]:
            raise _refusal(faults, where) from error


def _refusal(faults: list[ErrorDetails], where: str) -> InputError:
    return InputError("\n".join(f"{where}: {_explain(fault)}" for fault in faults))


def _defaults() -> dict[str, Any]:
    return flatten(Settings().model_dump())


def _explain(fault: ErrorDetails) -> str:
    key = ".".join(map(str, fault["loc"]))
    if fault["type"] == "extra_forbidden":
        key = next(iter(flatten({key: fault["input"]})), key)
        return f"there is no setting {key}. Did you mean {_nearest(key)}?"
    if fault["type"] == "dict_type" and f"{key}.".startswith(_COSTS):
        return f"{key} cannot be {fault['input']!r}. Write {_COSTS}TRUTH.ANSWER, where * is any class."
    message = fault["msg"].removeprefix("Value error, ")
    if isinstance(fault["input"], dict):
        return f"{key}: {message}." if key else f"{message}."
    return f"{key} cannot be {fault['input']!r}. {message}."


def _nearest(key: str) -> str:
    known = [*_defaults(), _RENAME.rstrip("."), _COSTS.rstrip(".")]
    in_another_section = [name for name in known if name.endswith(f".{key.rpartition('.')[2]}")]
    return difflib.get_close_matches(key, in_another_section or known, n=1, cutoff=0)[0]
