"""Signature Version 4, checked for every request. ministack's own check admits well-known keys."""

import hashlib
from typing import Any

from ministack.core import sigv4

from nestling.local.access import Access
from nestling.local.home import REGION
from nestling.local.messages import Request, ServiceError


class Signature:
    """What a request's headers claim. It is built before the body is read, so strangers cost nothing."""

    def __init__(self, request: Request, access: Access) -> None:
        self._presigned = "X-Amz-Signature" in request.query
        self._parsed = self._parse(request)
        self.service = str(self._parsed.service)
        token = request.parameter("X-Amz-Security-Token") or request.headers.get("x-amz-security-token", "")
        self._role, self._secret = access.claimed(self._parsed.access_key_id, token)
        if self._parsed.region != REGION:
            raise ServiceError("InvalidSignatureException", f"The local stack's region is {REGION}.", 403)
        self._check_time(request)

    def verify(self, request: Request) -> None:
        """Check the signature over the whole request, and note whose it is."""
        mismatch = sigv4.header_signature_failure(
            *(self._parsed, self._secret, request.method, request.raw_path),
            *(request.query, request.headers, request.body),
            presigned=self._presigned,
        )
        if mismatch:
            raise ServiceError(mismatch[0], mismatch[1], 403)
        claimed = request.headers.get("x-amz-content-sha256", "UNSIGNED")
        hashed = not claimed.startswith(("UNSIGNED", "STREAMING"))
        if hashed and claimed != hashlib.sha256(request.body).hexdigest():
            raise ServiceError("XAmzContentSHA256Mismatch", "The body is not the one that was signed.")
        request.role = self._role

    def _parse(self, request: Request) -> Any:
        if self._presigned:
            parsed = sigv4.parse_query_signature(request.query)
        elif request.headers.get("authorization", "").startswith("AWS4-HMAC-SHA256"):
            parsed = sigv4.parse_header_signature(request.headers)
        else:
            message = "Sign the request with Signature Version 4 and the keys that `nestling env` prints."
            raise ServiceError("MissingAuthenticationToken", message, 403)
        if isinstance(parsed, tuple):
            raise ServiceError(parsed[0], parsed[1], 403)
        return parsed

    def _check_time(self, request: Request) -> None:
        if not self._presigned:
            if skewed := sigv4.request_time_failure(self._parsed):
                raise ServiceError(skewed[0], skewed[1], 403)
            return
        try:
            expired = sigv4.presigned_request_is_expired(
                self._parsed.amz_date, request.parameter("X-Amz-Expires")
            )
        except ValueError:
            expired = True
        if expired:
            raise ServiceError("AccessDenied", "Request has expired", 403)
