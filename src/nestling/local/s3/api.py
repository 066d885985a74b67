"""S3's operations on objects."""

import base64
import hashlib
from collections.abc import Iterable
from email.utils import formatdate
from urllib.parse import parse_qs, unquote

from nestling.local.access import Access
from nestling.local.messages import Request, Response, ServiceError
from nestling.local.s3 import listing, wire
from nestling.local.s3.multipart import Uploads
from nestling.local.s3.store import ObjectStore, StoredVersion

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
        return bool(bucket) and request.method == "GET" and names <= listing.PARAMETERS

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
        pages = listing.ObjectListing(self._store, bucket, request)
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
        return wire.xml_reply("DeleteResult", results)

    def _remove(self, role: str | None, bucket: str, key: str, identifier: str) -> StoredVersion | None:
        action = "s3:DeleteObjectVersion" if identifier else "s3:DeleteObject"
        self._access.require(role, action, wire.arn(bucket, key))
        return self._store.delete(bucket, key, identifier)
