"""Requests and answers, held against botocore's model of the service."""

import json
from collections.abc import Iterator
from typing import Any

import botocore.session
import regex

from nestling.local.messages import Document, Request, ServiceError, invalid, unsupported

# Several of SageMaker's patterns backtrack without end on a long value that nearly matches.
_PATTERN_SECONDS = 0.5
_TYPES: dict[str, tuple[type, ...]] = {
    "structure": (dict,),
    "map": (dict,),
    "list": (list,),
    "string": (str,),
    "blob": (str,),
    "boolean": (bool,),
    "integer": (int,),
    "long": (int,),
    "float": (int, float),
    "double": (int, float),
    "timestamp": (int, float),
}


class Schema:
    def __init__(self, service: str) -> None:
        self._model = botocore.session.Session().get_service_model(service)

    def check(self, operation: str, request: Any) -> None:
        if faults := list(_faults(self._model.operation_model(operation).input_shape, request, "")):
            count = f"{len(faults)} validation error{'s' * (len(faults) > 1)}"
            raise invalid(f"{count} detected: {'; '.join(faults[:10])}")

    def answer(self, operation: str, record: Document, milliseconds: bool = False) -> Document:
        """The fields of a record that the operation returns. Events and tasks count in milliseconds."""
        shape = self._model.operation_model(operation).output_shape
        return dict(_project(shape, record, milliseconds)) if shape else {}

    def declares(self, code: str) -> bool:
        # The stubs take the code for a number.
        return self._model.shape_for_error_code(code) is not None  # type: ignore[arg-type]


def parse(request: Request) -> tuple[str, Any]:
    """The operation and arguments of a request in AWS's JSON protocol."""
    try:
        return request.headers.get("x-amz-target", "").rpartition(".")[2], json.loads(request.body or b"{}")
    except ValueError as error:
        raise ServiceError("SerializationException", f"The request is not JSON: {error}") from error


def accept_only(request: Any, accepted: str, prefix: str = "") -> None:
    """Refuse any field that asks for something and is not among the accepted, space-separated paths.

    A path accepts everything below it; `A.B` accepts B and nothing else of A.
    """
    paths = accepted.split()
    for item in request if isinstance(request, list) else [request]:
        for name, value in item.items():
            path = prefix + name
            if path in paths or not value:
                continue
            if not any(other.startswith(path + ".") for other in paths):
                raise unsupported(path, "Leave it out.")
            accept_only(value, accepted, path + ".")


def choose(holder: Document, field: str, *supported: str) -> str:
    """The field's value, which defaults to the first of the supported ones and must be among them."""
    if (value := holder.get(field, supported[0])) not in supported:
        raise unsupported(f"{field} {value}", f"Use {' or '.join(supported)}.")
    return str(value)


def _faults(shape: Any, value: Any, path: str) -> Iterator[str]:
    if type(value) not in _TYPES[shape.type_name]:
        yield _fault(value, path, f"be of type {shape.type_name}")
        return
    if constraint := _broken_constraint(shape, value):
        yield _fault(value, path, constraint)
    if shape.type_name == "structure":
        yield from _member_faults(shape, value, f"{path}." if path else "")
    elif shape.type_name == "list":
        for number, item in enumerate(value, 1):
            yield from _faults(shape.member, item, f"{path}.{number}")
    elif shape.type_name == "map":
        for key, item in value.items():
            yield from _faults(shape.key, key, f"{path}.key")
            yield from _faults(shape.value, item, f"{path}.{key}")


def _member_faults(shape: Any, value: Document, prefix: str) -> Iterator[str]:
    for name in shape.required_members:
        if name not in value:
            yield _fault(None, prefix + name, "not be null")
    for name, member in value.items():
        if name in shape.members:
            yield from _faults(shape.members[name], member, prefix + name)
        else:
            yield f"'{prefix}{name}' is not a field of this request"


def _broken_constraint(shape: Any, value: Any) -> str | None:
    rules = shape.metadata
    measure, size = ("length", len(value)) if isinstance(value, str | list | dict) else ("value", value)
    if size < rules.get("min", size):
        return f"have {measure} greater than or equal to {rules['min']}"
    if size > rules.get("max", size):
        return f"have {measure} less than or equal to {rules['max']}"
    if "enum" in rules and value not in rules["enum"]:
        return (
            f"satisfy enum value set: [{', '.join(rules['enum'][:20])}{', ...' * (len(rules['enum']) > 20)}]"
        )
    if "pattern" in rules and not _matches(rules["pattern"], value):
        return f"satisfy regular expression pattern: {rules['pattern']}"
    return None


def _matches(pattern: str, value: str) -> bool:
    # The patterns are Java's, which writes the characters past U+FFFF as pairs of surrogates.
    pattern = pattern.replace(r"\uD800\uDC00-\uDBFF\uDFFF", r"\U00010000-\U0010FFFF")
    try:
        return regex.fullmatch(pattern, value, timeout=_PATTERN_SECONDS) is not None
    except TimeoutError:
        return False


def _fault(value: Any, path: str, constraint: str) -> str:
    shown = "null" if value is None else f"'{str(value)[:100]}'"
    return f"Value {shown} at '{path}' failed to satisfy constraint: Member must {constraint}"


def _project(shape: Any, value: Any, milliseconds: bool) -> Any:
    if shape.type_name == "structure":
        return {
            name: _project(member, value[name], milliseconds)
            for name, member in shape.members.items()
            if value.get(name) is not None
        }
    if shape.type_name == "list":
        return [_project(shape.member, item, milliseconds) for item in value]
    return int(value * 1000) if milliseconds and shape.type_name == "timestamp" else value
