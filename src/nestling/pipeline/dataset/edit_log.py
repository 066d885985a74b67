"""Storing a project's edits in one object, which every writer replaces with a conditional write."""

import gzip
import zlib
from collections.abc import Callable
from contextlib import suppress

from botocore.exceptions import ClientError

from nestling.core.dataset.edits import EditLog
from nestling.core.errors import NotFoundError
from nestling.core.storage import formats
from nestling.core.storage.layout import ProjectKeys
from nestling.pipeline.dataset.released_edits import released_edits
from nestling.pipeline.services import Services


def load(services: Services, project: str) -> EditLog:
    stored = services.bucket.get(ProjectKeys(project).edits)
    log = _open(services, project, stored)
    if stored is None and log != EditLog():
        with suppress(ClientError):  # A caller who may only read still gets the edits.
            services.bucket.swap(ProjectKeys(project).edits, lambda old: old or _packed(log))
    return log


def update(services: Services, project: str, change: Callable[[EditLog], object]) -> EditLog:
    """Apply `change` to the newest edits. It runs again if another writer gets there first."""
    log = EditLog()

    def apply(stored: bytes | None) -> bytes:
        nonlocal log
        change(log := _open(services, project, stored))
        return _packed(log)

    services.bucket.swap(ProjectKeys(project).edits, apply)
    return log


def _open(services: Services, project: str, stored: bytes | None) -> EditLog:
    """Nothing else holds people's edits, so a lost or damaged object comes back from its versions."""
    bucket, key, damage = services.bucket, ProjectKeys(project).edits, None
    if stored is not None:
        try:
            return _unpacked(stored, bucket.uri(key))
        except formats.DamagedError as error:
            damage = error
    for version in bucket.versions_of(key):
        with suppress(formats.DamagedError, NotFoundError):
            return _unpacked(bucket.open(key, VersionId=version["VersionId"]).read(), bucket.uri(key))
    if damage:
        raise damage
    return released_edits(services, project)


def _packed(log: EditLog) -> bytes:
    return gzip.compress(log.model_dump_json().encode(), compresslevel=1, mtime=0)


def _unpacked(stored: bytes, where: str) -> EditLog:
    try:
        return formats.read(EditLog, gzip.decompress(stored), where)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise formats.DamagedError(f"{where} is damaged ({error}). Restore it, or delete it.") from error
