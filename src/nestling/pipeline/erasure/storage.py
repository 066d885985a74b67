"""Removing images from the bucket, with the earlier versions of every object that held them.

A file is rewritten by a conditional put before its old versions go. Where a table says which rows of an array
are the images', the array is rewritten first. So work that is cut short anywhere can be done again.
"""

import base64
import gzip
import io
import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import timedelta
from functools import partial
from itertools import chain

import numpy as np
from botocore.exceptions import ClientError
from PIL import Image

from nestling.analysis.splits.ledger import Ledger
from nestling.aws.clients import error_code, is_missing
from nestling.aws.image_cache import StoredPatches
from nestling.aws.log_streams import LogStreams
from nestling.aws.object_versions import ObjectVersion, erase
from nestling.aws.run_records import position
from nestling.core.dataset.patches import features_key
from nestling.core.dataset.splits import SPLITS, DatasetRow, SplitName
from nestling.core.errors import NestlingError, NotFoundError
from nestling.core.history import FORMER_ETAGS_METADATA
from nestling.core.runs.run import Run
from nestling.core.storage import layout
from nestling.core.storage.documents import now
from nestling.core.storage.formats import DamagedError
from nestling.core.storage.layout import ProjectKeys, RunKeys, S3Uri
from nestling.core.storage.names import is_run, manifest_project
from nestling.core.traffic import keys as traffic
from nestling.pipeline.dataset import manifests, stand_ins
from nestling.pipeline.erasure.redaction import Redactor, as_npy, blanked, blanked_tar, without_rows
from nestling.pipeline.erasure.survey import (
    CACHE,
    TABLE,
    UNREADABLE,
    Erasure,
    batch_inputs,
    captured_images,
    read_version,
    unplanned_uploads,
    versions_under,
)
from nestling.pipeline.services import Services

Rewrite = Callable[[bytes], bytes | None]
# Each has a folder for each project.
PROJECT_FOLDERS = (
    *("manifests", "overrides", "promotions", "batches", "evaluations"),
    *("suggestions", "traffic", "releases", "runs", "projects"),
)
_ATTEMPTS = 20
# The text between two of the separators of paths, tables, JSON or XML.
_CELL = re.compile(r'[^/\\,;\t"<>\r\n]+')
# A job writes a shard's table seconds after its arrays.
_SHARD_WRITING = timedelta(minutes=10)


class BucketEraser:
    def __init__(self, services: Services, erasure: Erasure) -> None:
        self._services, self._bucket, self._erasure = services, services.bucket, erasure
        self._project, self._traces = erasure.receipt.project, erasure.traces
        self._keys, self._redactor = ProjectKeys(self._project), Redactor(erasure.traces)
        self._own_uris = erasure.traces.uris - erasure.others.uris
        self._clean: set[tuple[str, str]] = set()
        self._changed = False

    def erase_from_project(self) -> bool:
        """One pass over the project's files. Returns whether it changed any."""
        self._changed, project = False, self._project
        self._replace_manifests()
        self._redact_records()
        self._delete_batches()
        self._restore_ledgers()
        listed = self._list(
            *(f"{folder}/{project}/" for folder in PROJECT_FOLDERS), f"checkpoints/{project}-"
        )
        for key in sorted({version.key for version in listed if version.latest and not version.marker}):
            self._drop_rows_beside(key)
        self.redact(v for v in listed if not manifest_project(v.key))
        return self._changed

    def erase_shared(self) -> None:
        """What lies outside the project's folders, and no other project needs."""
        own = self._traces.model_copy(update={"uris": self._own_uris})
        for key, versions in _by_key(self._list(layout.OVERRIDES)).items():
            self._rewrite(versions, partial(Redactor(own).file, key))
        self._erase_from_cache()
        keys = {key for bucket, key in map(S3Uri.parse, self._own_uris) if bucket == self._bucket.name}
        tops = {key.partition("/")[0] + key.partition("/")[1] for key in keys}
        uploaded = self._list(self._keys.images)
        copies = [
            v for v in uploaded if not v.marker and v.key.split("/")[2] in self._folders and not v.latest
        ]
        self._delete([*copies, *(v for v in self._list(*tops) if v.key in keys)])

    def redact(self, versions: Iterable[ObjectVersion]) -> None:
        for key, its in _by_key(versions).items():
            self._rewrite(its, self._rewriter(key))

    @property
    def _folders(self) -> set[str]:
        return {each[:16] for each in self._traces.hashes - self._erasure.others.hashes}

    def _rewriter(self, key: str) -> Rewrite:
        if key == self._keys.erased:
            return lambda data: data
        if key.endswith(".ledger"):
            return self._ledger
        if key.startswith(traffic.captures(self._project)):
            return self._captures
        if key.startswith(traffic.traffic(self._project)) and key.endswith("/images.jsonl.gz"):
            return partial(self._checked_images, key)
        if key.endswith("/pictures.tar"):
            return partial(blanked_tar, hashes=self._traces.hashes)
        return partial(self._redactor.file, key)

    def _replace_manifests(self) -> None:
        """A version that names an image gives way to a stand-in, since a new version would start a run."""
        listed = [version for version in self._list(self._keys.manifests) if not version.marker]
        standing = {(u.key, u.version_id): u for u in manifests.uploads(self._services, self._project)}
        waiting = {(u.key, u.version_id) for u in unplanned_uploads(self._services, self._project)}
        self._changed |= bool(waiting)  # Plan must see the very bytes, to tell whether an owner sent them.
        names = {_file_name(uri) for uri in self._traces.uris}
        for version in listed:
            if (version.key, version.id) in self._clean | waiting or not manifest_project(version.key):
                continue
            upload, data = standing.get((version.key, version.id)), read_version(self._bucket, version)
            rows = manifests.rows_if_readable(self._services, upload) if upload else []
            kept = [row for row in rows if row.uri not in self._traces.uris]
            text = data.decode(errors="replace")
            # A row that was skipped, or a manifest that cannot be read, may name an image by any path.
            theirs = names.difference(_file_name(row.uri) for row in kept)
            is_named = self._redactor.text(text) != text or not theirs.isdisjoint(_CELL.findall(text))
            if is_named or len(kept) < len(rows):
                if upload:
                    stand_ins.write(self._bucket, upload, kept)
                self._delete([version])
            self._clean.add((version.key, version.id))

    def _redact_records(self) -> None:
        """Through their own writer, which keeps the index in step."""
        runs = self._services.runs

        def redact(run: Run) -> None:
            for name, value in Run.model_validate(self._redactor.value(run.model_dump(mode="json"))):
                setattr(run, name, value)

        for run_id in runs.stored_ids(self._project):
            with suppress(NotFoundError, DamagedError):
                if self._redactor.text(record := runs.get(run_id).model_dump_json()) != record:
                    run = runs.update(run_id, redact)
                    runs.unindex(self._project, position(run))
                    runs.index(runs.get(run_id))

    def _delete_batches(self) -> None:
        """Their keys hold the images' names. A batch that is asked for again is made again."""
        listed = self._list(f"batches/{self._project}/")
        for version in listed:
            if not self._traces.uris.isdisjoint(batch_inputs(self._bucket, version)):
                prefix = version.key.rpartition("/")[0] + "/"
                job = self._services.stack.resource(self._project, "batch", prefix.split("/")[2])
                LogStreams(self._services.clients, self._services.stack.name).delete_of_jobs(job)
                self._delete([v for v in listed if v.key.startswith(prefix) and v != version])
                self._delete([version])

    def _drop_rows_beside(self, key: str) -> None:
        """If the key is a run's table of images, bring the arrays and the counts beside it into line."""
        run = key.removeprefix(self._keys.runs).partition("/")[0]
        if not is_run(run, self._project):
            return
        keys = RunKeys(run)
        split = next((each for each in SPLITS if key == keys.split(each, ".jsonl")), None)
        with suppress(*UNREADABLE):
            if split:
                records = list(map(json.loads, self._bucket.open(key).read().splitlines()))
                arrays = [keys.split(split, ".npy"), features_key(keys.split(split, ".npy"))]
            elif key == keys.held_out:
                records, arrays = json.load(self._bucket.open(key))["images"], [keys.held_out_probabilities]
            else:
                return
            erased = list(map(self._redactor.is_record, records))
            for array in arrays if any(erased) else ():
                self._rewrite(self._versions_of(array), partial(without_rows, erased=erased), purge=True)
            if split and any(erased):
                kept = [DatasetRow(**r) for r, gone in zip(records, erased, strict=True) if not gone]
                self._rewrite(self._versions_of(keys.summary), partial(_recounted, split, kept), purge=True)

    def _restore_ledgers(self) -> None:
        """A lost or damaged ledger comes back from its earlier versions, which are about to go."""

        def newest_sound(key: str, stored: bytes | None) -> bytes | None:
            earlier = (read_version(self._bucket, v) for v in self._versions_of(key) if not v.marker)
            for data in chain([stored or b""], earlier):
                with suppress(DamagedError):
                    Ledger.from_bytes(data)
                    return data
            return None

        listed = self._list(f"{layout.PROJECTS}{self._project}/")
        for key in sorted({version.key for version in listed if version.key.endswith(".ledger")}):
            self._bucket.swap(key, partial(newest_sound, key))

    def _ledger(self, data: bytes) -> bytes:
        """A fingerprint is a tiny picture. The hash and the split stay, to hold its group in place."""
        with suppress(DamagedError):
            ledger = Ledger.from_bytes(data)
            images = ledger.images.copy()
            images["fingerprint"][
                [each.hex() in self._traces.hashes for each in images["sha256"].tolist()]
            ] = 0
            return Ledger(images, ledger.members).to_bytes()
        return data

    def _captures(self, data: bytes) -> bytes | None:
        lines = data.splitlines(keepends=True)
        kept = (line for line in lines if not any(map(self._redactor.is_image, captured_images(line)[1])))
        return b"".join(kept) or None

    def _checked_images(self, key: str, data: bytes) -> bytes:
        """A check's findings refer to its images by position, so each keeps its line, with a grey picture."""
        lines = list(map(json.loads, gzip.decompress(data).splitlines()))
        requests, hashes = self._traces.requests, self._traces.hashes
        if not (
            erased := [line for line in lines if line.get("id") in requests or line.get("sha256") in hashes]
        ):
            return data
        self._delete(self._versions_of(traffic.CheckKeys(self._project, key.split("/")[3]).examples))
        Image.new("L", (8, 8), 128).save(grey := io.BytesIO(), "JPEG")
        for line in erased:
            line.update(id="", sha256=None, thumbnail=base64.b64encode(grey.getvalue()).decode())
        return gzip.compress(b"".join(json.dumps(line).encode() + b"\n" for line in lines), mtime=0)

    def _erase_from_cache(self) -> None:
        """Other runs hold offsets into the shards and may be reading them, so nothing in a shard moves."""
        hashes, listed = self._traces.hashes - self._erasure.others.hashes, self._list(CACHE)
        self._delete([version for version in listed if not version.latest])
        self._delete([version for version in listed if version.latest and version.marker])
        shards = defaultdict(list)
        for version in listed:
            if version.latest and not version.marker and version.key.count("/") > 2:
                shards[version.key.partition(".")[0]].append(version)
        for shard, files in shards.items():
            try:
                lines = gzip.decompress(self._bucket.open(shard + TABLE).read()).splitlines(keepends=True)
                records = list(map(json.loads, lines[1:]))
            except UNREADABLE:
                self._erase_from_orphans(files, hashes)
                continue
            ours = [self._is_cached_record(record, hashes) for record in records]
            if not any(ours):
                continue
            for file in (file for file in files if not file.key.endswith(TABLE)):
                blank: Rewrite = partial(_with_zero_rows, rows=ours)
                if file.key.endswith(".tar"):
                    blank = partial(blanked_tar, hashes=hashes)
                elif file.key.endswith(".f16"):
                    spans = [
                        p.span
                        for p in self._bucket.read_lines(shard + TABLE, StoredPatches)
                        if p.sha256 in hashes
                    ]
                    blank = partial(blanked, spans=[(span.offset, span.length) for span in spans])
                self._rewrite([file], blank, purge=True)
            self._rewrite(self._versions_of(shard + TABLE), partial(self._cache_table, hashes), purge=True)

    def _is_cached_record(self, record: str | dict[str, str], hashes: set[str]) -> bool:
        if isinstance(record, str):
            return record in hashes
        return record.get("sha256") in hashes or record.get("uri") in self._own_uris

    def _cache_table(self, hashes: set[str], data: bytes) -> bytes:
        old, new = gzip.decompress(data).splitlines(keepends=True), []
        for line in old:
            if not self._is_cached_record(record := json.loads(line), hashes):
                new.append(line)
            elif isinstance(record, str):
                new.append(b'""\n')  # Its position is a row of the shard's arrays.
        return data if new == old else gzip.compress(b"".join(new), compresslevel=1, mtime=0)

    def _erase_from_orphans(self, files: list[ObjectVersion], hashes: set[str]) -> None:
        """A shard whose table is lost or was never written. No run will use its arrays."""
        for file in files:
            if file.key.endswith(".tar"):
                self._rewrite([file], partial(blanked_tar, hashes=hashes))
            elif now() - file.time > _SHARD_WRITING:
                self._delete([file])

    def _rewrite(self, versions: list[ObjectVersion], rewrite: Rewrite, *, purge: bool = False) -> None:
        """Rewrite one key, and delete its versions that hold a trace. With `purge`, any old one may."""
        for _ in range(_ATTEMPTS):
            try:
                for version in sorted(versions, key=lambda version: not version.latest):
                    if not version.marker and (purge or (version.key, version.id) not in self._clean):
                        self._rewrite_version(version, rewrite, purge)
                return
            except ClientError as error:
                if error_code(error) not in ("PreconditionFailed", "ConditionalRequestConflict"):
                    raise
                versions = self._versions_of(versions[0].key)
        raise NestlingError(f"{self._bucket.uri(versions[0].key)} kept changing. Erase again.")

    def _rewrite_version(self, version: ObjectVersion, rewrite: Rewrite, purge: bool) -> None:
        s3, where = self._services.clients["s3"], {"Bucket": self._bucket.name, "Key": version.key}
        try:
            stored = s3.get_object(**where, VersionId=version.id)  # type: ignore[arg-type]
            new = rewrite(old := stored["Body"].read())
            if new == old and (version.latest or not purge):
                self._clean.add((version.key, version.id))
                return
            if version.latest and new is not None:
                metadata = dict(stored.get("Metadata", {}))
                if version.key.startswith(self._keys.releases):
                    former = metadata.get(FORMER_ETAGS_METADATA, "").split()
                    metadata[FORMER_ETAGS_METADATA] = " ".join([*former, stored["ETag"].strip('"')][-40:])
                kind = stored.get("ContentType", "binary/octet-stream")
                self._bucket.put(
                    version.key, new, IfMatch=stored["ETag"], Metadata=metadata, ContentType=kind
                )
        except ClientError as error:
            if not is_missing(error):
                raise
        self._delete([version])

    def _list(self, *prefixes: str) -> list[ObjectVersion]:
        return versions_under(self._services, *prefixes)

    def _versions_of(self, key: str) -> list[ObjectVersion]:
        return [version for version in self._list(key) if version.key == key]

    def _delete(self, versions: list[ObjectVersion]) -> None:
        self._changed |= bool(versions)
        erase(self._services.clients, self._bucket.name, versions)


def _recounted(split: SplitName, rows: list[DatasetRow], data: bytes) -> bytes:
    """A run's `dataset.json`. With its old counts, the gate would decline the next dataset for shrinking."""
    summary, counts = json.loads(data), Counter(number for row in rows for number in row.numbers)
    summary["splits"][split] = len(rows)
    for number, name in enumerate(summary["classes"]):
        summary["class_counts"][name][split] = counts[number]
    return json.dumps(summary, ensure_ascii=False).encode()


def _file_name(uri: str) -> str:
    return uri.rpartition("/")[2]


def _by_key(versions: Iterable[ObjectVersion]) -> dict[str, list[ObjectVersion]]:
    keys = defaultdict(list)
    for version in versions:
        keys[version.key].append(version)
    return keys


def _with_zero_rows(npy: bytes, rows: list[bool]) -> bytes | None:
    """None for a damaged array, whose rows cannot be told apart."""
    with suppress(*UNREADABLE, IndexError):
        array = np.load(io.BytesIO(npy))
        array[rows] = 0
        return as_npy(array)
    return None
