"""ListObjects, ListObjectsV2 and ListObjectVersions."""

import base64
from collections.abc import Iterator
from itertools import islice
from typing import Any
from urllib.parse import quote

from nestling.local.messages import Request, Response, ServiceError
from nestling.local.s3.store import ObjectStore, StoredVersion
from nestling.local.s3.wire import iso_time, whole_number, xml_reply

PARAMETERS = {
    *("list-type", "prefix", "delimiter", "max-keys", "encoding-type", "fetch-owner", "marker"),
    *("continuation-token", "start-after", "versions", "key-marker", "version-id-marker"),
}
_PAGE = 1000


class ObjectListing:
    def __init__(self, store: ObjectStore, bucket: str, request: Request) -> None:
        self._store, self._bucket, self._request = store, bucket, request
        self._prefix, self._delimiter = request.parameter("prefix"), request.parameter("delimiter")
        self._size = min(whole_number(request.parameter("max-keys", str(_PAGE)), "max-keys"), _PAGE)

    def objects(self) -> Response:
        page, last = self._page((self._start(), 0), old=False)
        fields = [*self._heading(last), *self._entries(page, old=False)]
        following = last.key if isinstance(last, StoredVersion) else last
        if self._request.parameter("list-type") == "2":
            token = base64.urlsafe_b64encode(following.encode()).decode() if following else None
            fields += [("KeyCount", len(page)), ("NextContinuationToken", token)]
        elif following:
            fields.append(("NextMarker", self._encoded(following)))
        return xml_reply("ListBucketResult", fields)

    def versions(self) -> Response:
        key, identifier = self._request.parameter("key-marker"), self._request.parameter("version-id-marker")
        sequence = 0
        if identifier:
            # A caller that deletes each page as it goes has removed the marker, and all that was newer.
            marker = self._store.find(self._bucket, key, identifier)
            sequence = marker.sequence if marker else 2**62
        page, last = self._page((key, sequence), old=True)
        fields = [*self._heading(last), *self._entries(page, old=True)]
        if isinstance(last, StoredVersion):
            fields += [("NextKeyMarker", self._encoded(last.key)), ("NextVersionIdMarker", last.id)]
        elif last:
            fields.append(("NextKeyMarker", self._encoded(last)))
        return xml_reply("ListVersionsResult", fields)

    def _start(self) -> str:
        if not (token := self._request.parameter("continuation-token")):
            return self._request.parameter("start-after") or self._request.parameter("marker")
        try:
            return base64.urlsafe_b64decode(token).decode()
        except ValueError as error:
            raise ServiceError("InvalidArgument", "The continuation token provided is incorrect") from error

    def _page(
        self, after: tuple[str, int], old: bool
    ) -> tuple[list[StoredVersion | str], StoredVersion | str | None]:
        """One page, and its last entry if more follow."""
        entries = self._store.scan(self._bucket, self._prefix, self._delimiter, after, old)
        page = list(islice(entries, self._size))
        more = next(entries, None) is not None
        return page, page[-1] if page and more else None

    def _heading(self, last: StoredVersion | str | None) -> Iterator[tuple[str, Any]]:
        yield "Name", self._bucket
        yield "Prefix", self._encoded(self._prefix)
        yield "Delimiter", self._encoded(self._delimiter) or None
        yield "MaxKeys", self._size
        yield "EncodingType", self._request.parameter("encoding-type") or None
        yield "IsTruncated", last is not None

    def _entries(self, page: list[StoredVersion | str], old: bool) -> Iterator[tuple[str, Any]]:
        for entry in page:
            if isinstance(entry, str):
                yield "CommonPrefixes", [("Prefix", self._encoded(entry))]
                continue
            fields: list[tuple[str, Any]] = [
                ("Key", self._encoded(entry.key)),
                ("LastModified", iso_time(entry.modified)),
            ]
            if entry.file:
                fields += [("ETag", f'"{entry.etag}"'), ("Size", entry.size), ("StorageClass", "STANDARD")]
            if old:
                fields += [("VersionId", entry.id), ("IsLatest", bool(entry.latest))]
            yield ("Version" if entry.file else "DeleteMarker") if old else "Contents", fields

    def _encoded(self, text: str) -> str:
        return quote(text) if self._request.parameter("encoding-type") == "url" else text
