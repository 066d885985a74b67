"""Multipart uploads. One that is unfinished when the stack stops is forgotten, and its parts are swept."""

import hashlib
import uuid
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain

from nestling.local.messages import Request, Response, ServiceError
from nestling.local.s3 import wire
from nestling.local.s3.store import Content, ObjectStore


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
