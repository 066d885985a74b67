"""Requests, replies and errors, as every service here sees them."""

import errno
import json
import sqlite3
from collections.abc import Generator
from dataclasses import dataclass, field
from typing import Any

Document = dict[str, Any]


@dataclass
class Request:
    method: str
    path: str
    raw_path: str
    query: dict[str, list[str]]
    headers: dict[str, str]
    body: bytes = b""
    role: str | None = None  # None is the home's owner, who may do anything.

    def parameter(self, name: str, default: str = "") -> str:
        return self.query.get(name, [default])[0]


@dataclass
class Response:
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes | Generator[bytes, None, None] = b""

    @classmethod
    def json(cls, document: Document, status: int = 200) -> "Response":
        return cls(status, {"content-type": "application/x-amz-json-1.1"}, json.dumps(document).encode())


class ServiceError(Exception):
    """A refusal, under the code that AWS gives it."""

    def __init__(self, code: str, message: str, status: int = 400, **details: Any) -> None:
        super().__init__(message)
        self.code, self.message, self.status, self.details = code, message, status, details


def invalid(message: str) -> ServiceError:
    return ServiceError("ValidationException", message)


def unsupported(what: str, instead: str = "") -> ServiceError:
    return invalid(f"The laptop does not support {what}. {instead}".strip())


def disk_is_full(error: BaseException) -> bool:
    if isinstance(error, sqlite3.Error):
        return getattr(error, "sqlite_errorcode", None) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE)
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def as_service_error(error: Exception) -> ServiceError:
    if isinstance(error, ServiceError):
        return error
    if disk_is_full(error):
        message = (
            "The disk that holds the local stack is full. Free some space, such as with `nestling prune`, "
            "then try again."
        )
        return ServiceError("InsufficientStorage", message, 507)
    return ServiceError(
        "InternalFailure", f"{type(error).__name__}: {error}. See daemon.log in the home.", 500
    )
