"""S3's operations on objects: reading, writing, listing and multipart uploads."""

import base64
import hashlib
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from email.utils import formatdate
from itertools import chain, islice
from typing import Any
from urllib.parse import parse_qs, quote, unquote

from nestling.local.access import Access
from nestling.local.messages import Request, Response, ServiceError
from nestling.local.s3 import wire
from nestling.local.s3.store import Content, ObjectStore, StoredVersion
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


@dataclass
class _Upload:
    headers: dict[str, str]
    parts: dict[int, Content] = field(default_factory=dict)


class Uploads:
    def __init__(self, store: ObjectStore) -> None:
        self._store = store
        self._open: dict[tuple[str, str, str], _Upload] = {}

    def begin(self, request: Request, bucket: str, key: str) -> Response:
        identifier = uuid.uuid4().hex
        self._open[bucket, key, identifier] = _Upload(wire.kept_headers(request))
        fields = [("Bucket", bucket), ("Key", key), ("UploadId", identifier)]
        return wire.xml_reply("InitiateMultipartUploadResult", fields)

    def add_part(self, request: Request, bucket: str, key: str, chunks: Iterable[bytes]) -> Content:
        upload = self._find(request, bucket, key)
        number = wire.whole_number(request.parameter("partNumber"), "partNumber")
        content = self._store.write(chunks)
        if earlier := upload.parts.get(number):
            self._store.discard(earlier.file)
        upload.parts[number] = content
        return content

    def complete(self, request: Request, bucket: str, key: str) -> Response:
        upload = self._find(request, bucket, key)
        parts = []
        for listed in wire.parse_xml(request.body).iterfind("{*}Part"):
            part = upload.parts.get(wire.whole_number(listed.findtext("{*}PartNumber", ""), "PartNumber"))
            if not part or part.etag != listed.findtext("{*}ETag", "").strip('"'):
                raise ServiceError("InvalidPart", "One or more of the specified parts could not be found.")
            parts.append(part)
        whole = self._store.write(
            chain.from_iterable(wire.chunks(self._store.open(part.file), range(part.size)) for part in parts)
        )
        digest = hashlib.md5(bytes.fromhex("".join(part.etag for part in parts)), usedforsecurity=False)
        content = whole._replace(etag=f"{digest.hexdigest()}-{len(parts)}")
        version = self._store.commit(
            bucket, key, content, upload.headers, wire.write_precondition(request), "CompleteMultipartUpload"
        )
        self.abort(request, bucket, key)
        fields = [("Bucket", bucket), ("Key", key), ("ETag", f'"{version.etag}"')]
        reply = wire.xml_reply("CompleteMultipartUploadResult", fields)
        reply.headers |= wire.version_headers(version)
        return reply

    def abort(self, request: Request, bucket: str, key: str) -> Response:
        upload = self._find(request, bucket, key)
        del self._open[bucket, key, request.parameter("uploadId")]
        for part in upload.parts.values():
            self._store.discard(part.file)
        return Response(204)

    def _find(self, request: Request, bucket: str, key: str) -> _Upload:
        if upload := self._open.get((bucket, key, request.parameter("uploadId"))):
            return upload
        raise ServiceError("NoSuchUpload", "The specified upload does not exist.", 404)


_LONGEST_KEY = 1024
_REFUSED_HEADERS = (
    "x-amz-tagging",
    "x-amz-object-lock",
    "x-amz-server-side-encryption-customer",
    "x-amz-write-offset",
    "if-modified-since",
    "if-unmodified-since",
)


def _address(request: Request) -> tuple[str, str]:
    bucket, _, key = request.path[1:].partition("/")
    return bucket, key


def _parameters(request: Request) -> set[str]:
    """The query's names, less those of signing and of response overrides."""
    return {name for name in request.query if not name.lower().startswith(("x-", "response-"))}


def _not_implemented(what: str) -> ServiceError:
    return ServiceError("NotImplemented", f"The laptop's S3 does not support {what}.", 501)


class ObjectApi:
    def __init__(self, store: ObjectStore, access: Access) -> None:
        self._store = store
        self._access = access
        self._uploads = Uploads(store)

    def serves(self, request: Request) -> bool:
        """Whether this is about objects, rather than about a bucket itself."""
        bucket, key = _address(request)
        names = _parameters(request)
        if key or (request.method, names) == ("POST", {"delete"}):
            return True
        if request.method == "DELETE" and not names:
            return next(self._store.scan(bucket, "", old=True), None) is not None
        return bool(bucket) and request.method == "GET" and names <= PARAMETERS

    def handle(self, request: Request) -> Response:
        bucket, key = _address(request)
        self._store.require_bucket(bucket)
        if not key:
            return self._on_bucket(request, bucket)
        if len(key.encode()) > _LONGEST_KEY:
            raise ServiceError("KeyTooLongError", f"A key can be at most {_LONGEST_KEY} bytes long.")
        if refused := [name for name in request.headers if name.startswith(_REFUSED_HEADERS)]:
            raise _not_implemented(f"the header {refused[0]}")
        names = sorted(_parameters(request) - {"versionId"})
        operation, action = {
            ("GET",): (self._get, None),
            ("HEAD",): (self._get, None),
            ("DELETE",): (self._delete, None),
            ("GET", "tagging"): (self._tags, "s3:GetObjectTagging"),
            ("PUT",): (self._put, "s3:PutObject"),
            ("POST", "uploads"): (self._uploads.begin, "s3:PutObject"),
            ("PUT", "partNumber", "uploadId"): (self._put_part, "s3:PutObject"),
            ("POST", "uploadId"): (self._uploads.complete, "s3:PutObject"),
            ("DELETE", "uploadId"): (self._uploads.abort, "s3:AbortMultipartUpload"),
        }.get((request.method, *names), (None, None))
        if operation is None:
            raise _not_implemented(f"{request.method} ?{'&'.join(names)} on an object")
        if action:
            self._access.require(request.role, action, wire.arn(bucket, key))
        return operation(request, bucket, key)

    def readable(self, role: str | None, bucket: str, key: str, identifier: str = "") -> StoredVersion:
        self._store.require_bucket(bucket)
        action = "s3:GetObjectVersion" if identifier else "s3:GetObject"
        self._access.require(role, action, wire.arn(bucket, key))
        version = self._store.find(bucket, key, identifier)
        if version and version.file:
            return version
        if version:
            raise ServiceError("MethodNotAllowed", "The specified version is a delete marker.", 405)
        # S3 admits that a key is missing only to those who may list it.
        self._access.require(role, "s3:ListBucket", wire.arn(bucket), {"s3:prefix": key})
        code = "NoSuchVersion" if identifier else "NoSuchKey"
        raise ServiceError(code, f"The specified key does not exist: s3://{bucket}/{key}", 404)

    def _on_bucket(self, request: Request, bucket: str) -> Response:
        if request.method == "DELETE":
            raise ServiceError("BucketNotEmpty", "The bucket you tried to delete is not empty", 409)
        if request.method == "POST":
            return self._delete_many(request, bucket)
        old = "versions" in request.query
        action = "s3:ListBucketVersions" if old else "s3:ListBucket"
        self._access.require(
            request.role, action, wire.arn(bucket), {"s3:prefix": request.parameter("prefix")}
        )
        pages = ObjectListing(self._store, bucket, request)
        return pages.versions() if old else pages.objects()

    def _get(self, request: Request, bucket: str, key: str) -> Response:
        version = self.readable(request.role, bucket, key, request.parameter("versionId"))
        if not wire.matches(request.headers.get("if-match", "*"), version):
            raise wire.precondition_failed()
        if wire.matches(request.headers.get("if-none-match", ""), version):
            return Response(304, wire.version_headers(version))
        part = wire.byte_range(request.headers.get("range", ""), version.size)
        wanted = part or range(version.size)
        headers = {
            "content-type": "binary/octet-stream",
            **version.headers,
            **{
                n.removeprefix("response-"): v[0]
                for n, v in request.query.items()
                if n.startswith("response-")
            },
            **wire.version_headers(version),
            "accept-ranges": "bytes",
            "content-length": str(len(wanted)),
            "last-modified": formatdate(version.modified, usegmt=True),
        }
        if part:
            headers["content-range"] = f"bytes {part[0]}-{part[-1]}/{version.size}"
        body = b"" if request.method == "HEAD" else wire.chunks(self._store.open(version.file), wanted)
        return Response(206 if part else 200, headers, body)

    def _tags(self, request: Request, bucket: str, key: str) -> Response:
        """Tagging is refused, so every object has none. Managed copies ask anyway."""
        self.readable(request.role, bucket, key, request.parameter("versionId"))
        return wire.xml_reply("Tagging", [("TagSet", [])])

    def _put(self, request: Request, bucket: str, key: str) -> Response:
        source, chunks = self._incoming(request)
        inherits = request.headers.get("x-amz-metadata-directive") != "REPLACE"
        headers = source.headers if source and inherits else wire.kept_headers(request)
        version = self._store.commit(
            *(bucket, key, self._store.write(chunks), headers, wire.write_precondition(request)),
            reason="CopyObject" if source else "PutObject",
        )
        reply = Response()
        if source:
            fields = [("ETag", f'"{version.etag}"'), ("LastModified", wire.iso_time(version.modified))]
            reply = wire.xml_reply("CopyObjectResult", fields)
        reply.headers |= wire.version_headers(version)
        return reply

    def _put_part(self, request: Request, bucket: str, key: str) -> Response:
        source, chunks = self._incoming(request)
        etag = f'"{self._uploads.add_part(request, bucket, key, chunks).etag}"'
        return wire.xml_reply("CopyPartResult", [("ETag", etag)]) if source else Response(200, {"etag": etag})

    def _incoming(self, request: Request) -> tuple[StoredVersion | None, Iterable[bytes]]:
        """The bytes to store, and the object that they are copied from, if any."""
        if origin := request.headers.get("x-amz-copy-source"):
            path, _, query = origin.partition("?")
            bucket, _, key = unquote(path).lstrip("/").partition("/")
            source = self.readable(request.role, bucket, key, parse_qs(query).get("versionId", [""])[0])
            if not wire.matches(request.headers.get("x-amz-copy-source-if-match", "*"), source):
                raise wire.precondition_failed()
            part = wire.byte_range(request.headers.get("x-amz-copy-source-range", ""), source.size)
            return source, wire.chunks(self._store.open(source.file), part or range(source.size))
        if claimed := request.headers.get("content-md5"):
            digest = hashlib.md5(request.body, usedforsecurity=False).digest()
            if claimed != base64.b64encode(digest).decode():
                raise ServiceError(
                    "BadDigest", "The Content-MD5 you specified did not match what we received."
                )
        return None, [request.body]

    def _delete(self, request: Request, bucket: str, key: str) -> Response:
        if "if-match" in request.headers:
            raise _not_implemented("conditional deletes")
        removed = self._remove(request.role, bucket, key, request.parameter("versionId"))
        self._store.purge()
        return Response(204, wire.version_headers(removed) if removed else {})

    def _delete_many(self, request: Request, bucket: str) -> Response:
        document = wire.parse_xml(request.body)
        results = []
        for listed in document.iterfind("{*}Object"):
            key, identifier = listed.findtext("{*}Key", ""), listed.findtext("{*}VersionId", "")
            fields = [("Key", key), ("VersionId", identifier or None)]
            try:
                self._remove(request.role, bucket, key, identifier)
            except ServiceError as error:
                results.append(("Error", [*fields, ("Code", error.code), ("Message", error.message)]))
            else:
                results += [] if document.findtext("{*}Quiet") == "true" else [("Deleted", fields)]
        self._store.purge()
        return wire.xml_reply("DeleteResult", results)

    def _remove(self, role: str | None, bucket: str, key: str, identifier: str) -> StoredVersion | None:
        action = "s3:DeleteObjectVersion" if identifier else "s3:DeleteObject"
        self._access.require(role, action, wire.arn(bucket, key))
        return self._store.delete(bucket, key, identifier)
