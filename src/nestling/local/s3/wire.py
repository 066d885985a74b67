"""The pieces of S3's REST protocol that its operations share."""

import re
from collections.abc import Generator, Iterable
from datetime import UTC, datetime
from typing import Any, BinaryIO
from xml.etree import ElementTree

from nestling.local.messages import Request, Response, ServiceError
from nestling.local.s3.store import UNVERSIONED, Precondition, StoredVersion

Fields = Iterable[tuple[str, Any]]

_CHUNK = 1 << 20
_MOST_METADATA = 2048
_KEPT_HEADERS = {
    "cache-control",
    "content-disposition",
    "content-encoding",
    "content-language",
    "content-type",
    "expires",
}


def arn(bucket: str, key: str = "") -> str:
    return f"arn:aws:s3:::{bucket}/{key}" if key else f"arn:aws:s3:::{bucket}"


def xml_reply(root: str, fields: Fields, status: int = 200) -> Response:
    body = ElementTree.tostring(_element(root, fields), encoding="utf-8", xml_declaration=True)
    return Response(status, {"content-type": "application/xml"}, body)


def _element(name: str, fields: Fields) -> ElementTree.Element:
    element = ElementTree.Element(name)
    for child, value in fields:
        if isinstance(value, list):
            element.append(_element(child, value))
        elif value is not None:
            text = str(value).lower() if isinstance(value, bool) else str(value)
            ElementTree.SubElement(element, child).text = text
    return element


def parse_xml(body: bytes) -> ElementTree.Element:
    try:
        return ElementTree.fromstring(body)
    except ElementTree.ParseError as error:
        raise ServiceError("MalformedXML", f"The XML you provided was not well-formed: {error}") from error


def whole_number(text: str, name: str) -> int:
    if not text.isdecimal():
        raise ServiceError("InvalidArgument", f"{name} must be a whole number, not {text!r}")
    return int(text)


def iso_time(seconds: float) -> str:
    return datetime.fromtimestamp(int(seconds), UTC).strftime("%Y-%m-%dT%H:%M:%S.000Z")


def kept_headers(request: Request) -> dict[str, str]:
    metadata = {name: value for name, value in request.headers.items() if name.startswith("x-amz-meta-")}
    if sum(len((n.removeprefix("x-amz-meta-") + v).encode()) for n, v in metadata.items()) > _MOST_METADATA:
        raise ServiceError(
            "MetadataTooLarge", "Your metadata headers exceed the maximum allowed metadata size"
        )
    return {name: request.headers[name] for name in _KEPT_HEADERS & request.headers.keys()} | metadata


def version_headers(version: StoredVersion) -> dict[str, str]:
    headers = {"etag": f'"{version.etag}"'} if version.file else {"x-amz-delete-marker": "true"}
    return headers if version.id == UNVERSIONED else headers | {"x-amz-version-id": version.id}


def matches(condition: str, version: StoredVersion) -> bool:
    return not {"*", version.etag}.isdisjoint(tag.strip(' "') for tag in condition.split(","))


def precondition_failed() -> ServiceError:
    return ServiceError(
        "PreconditionFailed", "At least one of the pre-conditions you specified did not hold", 412
    )


def write_precondition(request: Request) -> Precondition:
    def check(current: StoredVersion | None) -> None:
        if "if-none-match" in request.headers and current:
            raise precondition_failed()
        if condition := request.headers.get("if-match"):
            if not current:
                raise ServiceError("NoSuchKey", "The specified key does not exist.", 404)
            if not matches(condition, current):
                raise precondition_failed()

    return check


def byte_range(header: str, size: int) -> range | None:
    """The bytes that a Range header asks for. S3 ignores one that it cannot read."""
    found = re.fullmatch(r"bytes=(\d*)-(\d*)", header)
    if not found or not any(found.groups()):
        return None
    first, last = found.groups()
    if first:
        wanted = range(int(first), min(int(last) + 1, size) if last else size)
    else:
        wanted = range(max(size - int(last), 0), size)
    if not wanted:
        raise ServiceError("InvalidRange", "The requested range is not satisfiable", 416)
    return wanted


def chunks(file: BinaryIO, wanted: range) -> Generator[bytes, None, None]:
    with file:
        file.seek(wanted.start)
        for position in wanted[::_CHUNK]:
            yield file.read(min(_CHUNK, wanted.stop - position))
