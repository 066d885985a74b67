"""Stores a run's overrides beside its manifest, and holds them to what whoever uploaded it may set.

S3's events do not say who uploaded, so IAM decides by where the overrides lie. An owner's lie beside the
project's settings, under a key that names one manifest and its bytes, and they count for one upload of it.
"""

import hashlib
import uuid
from collections.abc import Mapping
from itertools import chain, count, dropwhile

import tomli_w
from botocore.exceptions import ClientError

from nestling.aws.bucket import Bucket
from nestling.aws.clients import error_code
from nestling.aws.projects import Projects
from nestling.core.errors import InputError
from nestling.core.runs.run import MODEL_METADATA, OVERRIDES_METADATA, Upload
from nestling.core.settings import Layer, merge
from nestling.core.settings.permissions import owners_changes, uploaders_part
from nestling.core.storage import layout, names
from nestling.core.storage.archives import digest
from nestling.core.storage.documents import now
from nestling.core.storage.layout import ProjectKeys

_ANOTHER_MODEL = "give a run a model that is already trained"


def owners_prefix(project: str) -> str:
    return f"{layout.PROJECTS}{project}/overrides/"


def put_manifest(
    bucket: Bucket, project: str, name: str, body: bytes, overrides: Layer, metadata: Mapping[str, str]
) -> Upload:
    """Upload the overrides, and then the manifest whose event starts their run."""
    overrides = merge({"format": 1}, overrides)
    folder = ProjectKeys(names.check_project(project)).manifests
    if MODEL_METADATA in metadata:
        require_owner(bucket, project)
    else:
        overrides = as_callers(bucket, project, overrides)
    # Each version of a manifest starts a run, so an upload takes a name that no other has.
    stem, suffixes = f"{now():%Y%m%dT%H%M%S}-{name}", chain([""], map("-{}".format, count(2)))
    while True:
        name = f"{stem}{next(suffixes)}.manifest"
        if MODEL_METADATA in metadata or uploaders_part(overrides) != overrides:
            place = f"{_folder(project, name)}{hashlib.sha256(body).hexdigest()}-{uuid.uuid4().hex}.toml"
        else:
            place = f"{layout.OVERRIDES}{project}/{digest(overrides)}.toml"
        bucket.put(place, tomli_w.dumps(overrides).encode())
        if version_id := bucket.put_once(key := folder + name, body, {**metadata, OVERRIDES_METADATA: place}):
            return Upload(project=project, bucket=bucket.name, key=key, version_id=version_id, time=now())


def require_owner(bucket: Bucket, project: str) -> None:
    """Refuse a caller who may not offer the project a trained model."""
    if not _is_owner(bucket, project):
        raise _refusal(project, _ANOTHER_MODEL)


def as_callers(bucket: Bucket, project: str, overrides: Layer) -> Layer:
    """The overrides, if the caller may give them."""
    if uploaders_part(overrides) == overrides or _is_owner(bucket, project):
        return overrides
    return _as_an_uploaders(bucket, project, overrides)


def as_uploads(bucket: Bucket, upload: Upload, overrides: Layer) -> Layer:
    """The upload's overrides, if whoever uploaded it could give them."""
    if uploaders_part(overrides) == overrides or _is_owners(bucket, upload):
        return overrides
    return _as_an_uploaders(bucket, upload.project, overrides)


def require_owners(bucket: Bucket, upload: Upload) -> None:
    """Refuse an upload that names a trained model, unless an owner made it."""
    if not _is_owners(bucket, upload):
        raise _refusal(upload.project, _ANOTHER_MODEL)


def _as_an_uploaders(bucket: Bucket, project: str, overrides: Layer) -> Layer:
    """An uploader may repeat the project's own values. Those are dropped, so no later run carries them."""
    own, asked = (Projects(bucket).settings(project, layer).model_dump() for layer in ({}, overrides))
    if refused := owners_changes(own, asked):
        raise _refusal(project, f"override {', '.join(refused)}")
    return uploaders_part(overrides)


def _is_owner(bucket: Bucket, project: str) -> bool:
    """Asks S3 by a write whose condition never holds, since it checks permission first."""
    try:
        bucket.put(f"{owners_prefix(project)}none", b"", IfMatch='"none"')
    except ClientError as error:
        if error_code(error) not in ("AccessDenied", "NoSuchKey", "PreconditionFailed"):
            raise
        return error_code(error) != "AccessDenied"
    return True


def _is_owners(bucket: Bucket, upload: Upload) -> bool:
    """Whether the upload names an owner's overrides for its very name and bytes, and is the first to."""

    def named_by(version_id: str) -> str:
        metadata = (bucket.head(upload.key, VersionId=version_id) or {}).get("Metadata", {})
        return str({name.lower(): value for name, value in metadata.items()}.get(OVERRIDES_METADATA, ""))

    place, folder = named_by(upload.version_id), _folder(upload.project, upload.name)
    if not (place.startswith(folder) and bucket.head(place)):
        return False
    body = bucket.open_buffered(upload.key, VersionId=upload.version_id)
    if not place.startswith(folder + hashlib.file_digest(body, "sha256").hexdigest()):
        return False
    newest_first = (version["VersionId"] for version in bucket.versions_of(upload.key))
    _, *earlier = dropwhile(lambda each: each != upload.version_id, newest_first)
    return place not in map(named_by, earlier)


def _folder(project: str, manifest: str) -> str:
    """The name is hashed, since the key travels as metadata, which S3 takes only in ASCII."""
    return f"{owners_prefix(project)}{hashlib.sha256(manifest.encode()).hexdigest()}/"


def _refusal(project: str, act: str) -> InputError:
    return InputError(
        f"Only an owner of project {project}, who may change its settings, can {act}. Leave that out, or ask "
        "an owner to start the run with the nestling command. An owner's overrides count for one upload only."
    )
