"""Finding the images to erase: every name and copy that they have, and who has used them. It only reads."""

import gzip
import io
import json
import tarfile
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from botocore.exceptions import ClientError
from pydantic import BaseModel, Field

from nestling.aws.bucket import Bucket
from nestling.aws.erased_images import erased_images
from nestling.aws.etags import list_etags
from nestling.aws.image_cache import Source, StoredImage
from nestling.aws.object_versions import ObjectVersion, list_versions
from nestling.core.dataset.erasures import PLACEHOLDER, Receipt
from nestling.core.dataset.rows import Row
from nestling.core.errors import InputError, NotFoundError
from nestling.core.models.references import REFERENCES_FILE
from nestling.core.models.students import UNLABELLED_FILE
from nestling.core.runs.run import Upload
from nestling.core.storage.archives import digest
from nestling.core.storage.documents import Document
from nestling.core.storage.formats import DamagedError
from nestling.core.storage.layout import ProjectKeys, RunKeys, S3Uri
from nestling.core.traffic import keys as traffic
from nestling.core.traffic.captures import parse_capture
from nestling.core.wording import quote_names
from nestling.pipeline.batch import is_inputs
from nestling.pipeline.dataset import manifests
from nestling.pipeline.erasure.redaction import Redactor, Traces, bank_rows, sha256, tar_members
from nestling.pipeline.services import Services
from nestling.serving.bodies import read_items
from nestling.serving.postprocessing import BANK_FILE

CACHE = "cache/recipe-"
TABLE = ".jsonl.gz"
_ROW_TABLES = ("/rows.jsonl.gz", "/train.jsonl", "/validation.jsonl", "/test.jsonl", f"/{UNLABELLED_FILE}")
_LEARNT_FROM = tuple(f"/dataset/{name}" for name in ("train.jsonl", "validation.jsonl", UNLABELLED_FILE))
# Not OSError, which a dropped connection is too.
UNREADABLE = (NotFoundError, ValueError, EOFError, gzip.BadGzipFile, zlib.error, tarfile.TarError)


@dataclass(frozen=True)
class Selection:
    """Which images a person asked to erase."""

    hashes: Collection[str] = ()
    etags: Collection[str] = ()
    """Those that S3 usually gives the same files, by which a copy that no job has read is found."""
    uris: Collection[str] = ()
    where: Mapping[str, str] = field(default_factory=dict)
    whole_project: bool = False

    @property
    def digest(self) -> str:
        return digest(sorted(self.hashes), sorted(self.uris), dict(self.where), self.whole_project)


class Others(BaseModel):
    """What other projects use of the images, which must stay."""

    hashes: set[str] = Field(default_factory=set)
    uris: set[str] = Field(default_factory=set)


class Erasure(Document):
    """An erasure that has begun. It is the last thing to hold the names, and goes when the work is done."""

    receipt: Receipt
    traces: Traces
    others: Others
    runs: set[str] = Field(default_factory=set)
    """Those whose version learnt from the images."""
    stopped: set[str] = Field(default_factory=set)
    """The runs that it cancelled, and will start again."""
    outside: list[str] = Field(default_factory=list)
    """The originals in buckets that are not the stack's."""
    warnings: list[str] = Field(default_factory=list)

    @property
    def id(self) -> str:
        return f"{self.receipt.started:%Y%m%dT%H%M%S}-{self.receipt.selection[:8]}"


def versions_under(services: Services, *prefixes: str) -> list[ObjectVersion]:
    return [v for prefix in prefixes for v in list_versions(services.clients, services.bucket.name, prefix)]


def read_version(bucket: Bucket, version: ObjectVersion) -> bytes:
    """Empty if it has been removed since it was listed."""
    with suppress(NotFoundError):
        return bucket.open(version.key, VersionId=version.id).read()
    return b""


def records_in(bucket: Bucket, version: ObjectVersion) -> Iterator[dict[str, Any]]:
    """The lines of a JSON Lines file, as far as it can be read."""
    with suppress(*UNREADABLE):
        data = read_version(bucket, version)
        yield from map(
            json.loads, (gzip.decompress(data) if version.key.endswith(".gz") else data).splitlines()
        )


def unplanned_uploads(services: Services, project: str) -> list[Upload]:
    """Those whose run has yet to start, or to finish reading them."""
    runs = {run.id: run for run in services.runs.newest_first(project)}

    def is_waiting(run_id: str) -> bool:
        if run := runs.get(run_id):
            return run.status == "running" and not run.step("plan").settled
        return not services.runs.was_deleted(run_id)

    return [upload for upload in manifests.uploads(services, project) if is_waiting(upload.run_id)]


def batch_inputs(bucket: Bucket, version: ObjectVersion) -> list[str]:
    """The URIs that a batch was given, if this is its list of them."""
    if version.marker or not is_inputs(version.key):
        return []
    folder, *names = json.loads(read_version(bucket, version) or "[{}]")
    return [folder["prefix"] + name for name in names]


def captured_images(line: bytes) -> tuple[str, list[bytes]]:
    """A captured request's id, and the image files in it."""
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        request = parse_capture(json.loads(line))
        items = read_items(request.body, request.media_type)
        return request.id, [item for item in items if isinstance(item, bytes)]
    return "", []


class _Images:
    """The names, ETags and hashes of a project's images, by which each leads to the others."""

    def __init__(self, services: Services, project: str, cached: Mapping[str, str]) -> None:
        """`cached` has the hash that each ETag stands for."""
        self.etags: dict[str, set[str]] = defaultdict(set)
        """By URI, all that it has held."""
        self.hashes = dict(cached)
        self.now: dict[str, str] = {}
        self.in_datasets: dict[str, set[str]] = defaultdict(set)
        """The hashes that runs' datasets give each URI. A promoted run has nothing else."""
        self._services, self._project = services, project
        tables = (f"{folder}/{project}/" for folder in ("runs", "evaluations", "suggestions"))
        for version in versions_under(services, *tables):
            if version.key.endswith(_ROW_TABLES) and not version.marker:
                for row in (row for row in records_in(services.bucket, version) if "uri" in row):
                    self.etags[row["uri"]].update(filter(None, [row.get("etag")]))
                    self.in_datasets[row["uri"]].update(filter(None, [row.get("sha256")]))
        for item in services.bucket.objects(ProjectKeys(project).images):
            self.etags[services.bucket.uri(item["Key"])].add(item["ETag"].strip('"'))

    def look_up(self, uris: Collection[str]) -> None:
        """Note what these URIs hold now."""
        self.now |= list_etags(self._services.clients, uris).etags
        for uri in uris:
            self.etags[uri].update(filter(None, [self.now.get(uri)]))

    def hash_originals(self, uris: Collection[str]) -> None:
        """For those that no job has read."""
        for uri in uris:
            if (etag := self.now.get(uri)) and etag not in self.hashes:
                bucket, key = S3Uri.parse(uri)
                with suppress(ClientError, NotFoundError):
                    self.hashes[etag] = sha256(Bucket(self._services.clients, bucket).open(key).read())

    def hashes_of(self, uri: str) -> set[str]:
        cached = {self.hashes[etag] for etag in self.etags.get(uri, ()) if etag in self.hashes}
        return cached | self.in_datasets.get(uri, set())


class Survey:
    def __init__(self, services: Services, project: str) -> None:
        self._services, self._bucket, self._project = services, services.bucket, project

    def erasure(self, selection: Selection, by: str) -> Erasure:
        """The images erased before are looked for too, since an upload may have brought copies back."""
        earlier = erased_images(self._bucket, self._project)
        images = _Images(self._services, self._project, {s.etag: s.sha256 for s in self._sources})
        batched = () if selection.whole_project else self._batched()
        images.look_up({*images.etags, *selection.uris, *batched, *(row.uri for row in self._rows)})
        named = set(images.etags) if selection.whole_project else {*selection.uris, *self._where(selection)}
        images.hash_originals(() if selection.whole_project else named)
        hashes = {*selection.hashes, *(each for uri in named for each in images.hashes_of(uri))}
        self._require_known(selection, images, earlier.uri_digests)

        traces = Traces(hashes=hashes | earlier.hashes, etags={*selection.etags, *earlier.etags})
        folders = {each[:16] for each in traces.hashes}
        suspects = (
            uri
            for uri in images.now
            if uri.split("/")[-2] in folders or images.hashes_of(uri) & traces.hashes
        )
        images.hash_originals(list(suspects))
        traces.etags |= {etag for etag, each in images.hashes.items() if each in traces.hashes}
        traces.etags |= {etag for uri in named for etag in images.etags[uri]}
        for uri, etags in images.etags.items():
            # A name that has since been given to another image belongs to that one.
            if uri in images.now:
                is_theirs = images.now[uri] in traces.etags
            else:
                is_theirs = bool(etags & traces.etags or images.hashes_of(uri) & traces.hashes)
                is_theirs |= digest(uri) in earlier.uri_digests
            if is_theirs or uri in named:
                traces.uris.add(uri)
        if not selection.whole_project:
            self._add_copies(traces)
            self._add_requests(traces)

        receipt = Receipt(
            project=self._project,
            by=by,
            whole_project=selection.whole_project,
            selection=selection.digest,
            hashes=sorted(hashes - earlier.hashes),
        )
        ours = self._bucket.uri("")
        outside = sorted(uri for uri in traces.uris & images.now.keys() if not uri.startswith(ours))
        erasure = Erasure(receipt=receipt, traces=traces, others=Others(), outside=outside)
        receipt.outside = len(outside)
        self.add_others(erasure, images.hashes)
        self.add_models(erasure)
        return erasure

    def add_models(self, erasure: Erasure) -> None:
        """Note the versions that learnt from the images, and the rows that they gave to models' banks."""
        versions = self._services.registry.versions(self._project)
        if erasure.receipt.whole_project:
            erasure.receipt.versions = [version.number for version in versions]
            return
        redactor, learnt = Redactor(erasure.traces), set()
        stored = [v for v in versions_under(self._services, ProjectKeys(self._project).runs) if not v.marker]
        for version in stored:
            is_seen = version.key.endswith(_LEARNT_FROM)
            if is_seen and any(map(redactor.is_record, records_in(self._bucket, version))):
                learnt.add(version.key.split("/")[2])
        for version in stored:
            if version.key.endswith("/output/model.tar.gz") and version.key.split("/")[2] in learnt:
                erasure.traces.embeddings |= self._bank_rows(redactor, version)
        erasure.runs |= learnt & {version.run for version in versions}
        erasure.receipt.versions = [version.number for version in versions if version.run in erasure.runs]

    @cached_property
    def _cache_tables(self) -> list[ObjectVersion]:
        return [v for v in versions_under(self._services, CACHE) if v.key.endswith(TABLE) and not v.marker]

    @cached_property
    def _sources(self) -> list[Source]:
        tables = (version for version in self._cache_tables if "/sources/" in version.key)
        lines = (line for version in tables for line in records_in(self._bucket, version) if "uri" in line)
        return [Source(line["uri"], line["etag"], line["sha256"]) for line in lines]

    @cached_property
    def _rows(self) -> list[Row]:
        """Those of every manifest and labelled set that the project has had."""
        uploads = list(manifests.uploads(self._services, self._project))
        rows = [row for upload in uploads for row in manifests.rows_if_readable(self._services, upload)]
        others = set(self._services.runs.stored_ids(self._project)) - {upload.run_id for upload in uploads}
        sets = (key for key in self._bucket.keys(f"evaluations/{self._project}/") if key.endswith(TABLE))
        for key in [*(RunKeys(run).labels for run in others), *sets]:
            with suppress(NotFoundError, DamagedError):
                rows += self._bucket.read_lines(key, Row)
        return [row for row in rows if f"/{PLACEHOLDER}/" not in row.uri]

    def _batched(self) -> Iterator[str]:
        for version in versions_under(self._services, f"batches/{self._project}/"):
            yield from batch_inputs(self._bucket, version)

    def _where(self, selection: Selection) -> set[str]:
        def cells(row: Row) -> dict[str, str]:
            own = {"label": row.label, "group": row.group or ""}
            return own | {name.casefold(): value for name, value in row.columns.items()}

        wanted = {name.casefold(): value for name, value in selection.where.items()}
        found = {row.uri for row in self._rows if wanted and wanted.items() <= cells(row).items()}
        if found or not wanted or self._is_repeated(selection):
            return found
        known: dict[str, set[str]] = defaultdict(set)
        for row in self._rows:
            for name, value in cells(row).items():
                known[name].update(filter(None, [value]))
        hints = [
            f"The values of {name} are {quote_names(sorted(known[name]))}."
            if known.get(name)
            else f"The columns are {quote_names(sorted(filter(known.get, known)))}."
            for name in wanted
        ]
        asked = " and ".join(f"{name}={value}" for name, value in selection.where.items())
        raise InputError(f"No image of {self._project} has {asked}. {' '.join(hints)}")

    def _is_repeated(self, selection: Selection) -> bool:
        ending = f"-{selection.digest[:8]}.json"
        return any(key.endswith(ending) for key in self._bucket.keys(ProjectKeys(self._project).erasures))

    def _require_known(self, selection: Selection, images: _Images, erased: Collection[str]) -> None:
        listed = {row.uri for row in self._rows}
        for uri in selection.uris:
            if not (
                images.etags[uri]
                or images.hashes_of(uri)
                or uri in listed
                or digest(uri) in erased
                or self._is_repeated(selection)
            ):
                raise InputError(f"{uri} does not exist, and {self._project} has never listed it. Check it.")

    def _add_copies(self, traces: Traces) -> None:
        for key in {version.key for version in self._cache_tables if version.latest}:
            with suppress(*UNREADABLE):
                if "/images/" in key:
                    found = [
                        i for i in self._bucket.read_lines(key, StoredImage) if i.sha256 in traces.hashes
                    ]
                    traces.spans |= {(s.shard, s.offset) for i in found for s in (i.pixels, i.thumbnail)}
                    traces.copies |= {sha256(self._bucket.get_span(image.pixels)) for image in found}
                elif "/embeddings/" in key:
                    erased = [each in traces.hashes for each in self._bucket.read_lines(key, str)]
                    if any(erased):
                        array = self._bucket.open(f"{key.removesuffix(TABLE)}.npy").read()
                        traces.embeddings |= bank_rows(np.load(io.BytesIO(array))[erased])

    def _add_requests(self, traces: Traces) -> None:
        redactor = Redactor(traces)
        for version in versions_under(self._services, traffic.captures(self._project)):
            for line in [] if version.marker else read_version(self._bucket, version).splitlines():
                request, files = captured_images(line)
                if any(map(redactor.is_image, files)):
                    traces.requests.add(request)

    def add_others(self, erasure: Erasure, hashes: Mapping[str, str] | None = None) -> None:
        """Note what other projects use of the images, or are about to. `hashes` are by ETag."""
        traces, hashes = erasure.traces, hashes or {source.etag: source.sha256 for source in self._sources}
        for project in self._services.projects.names():
            if project == self._project:
                continue
            theirs, shared = _Images(self._services, project, hashes), set()
            waiting = unplanned_uploads(self._services, project)
            theirs.look_up(
                {r.uri for each in waiting for r in manifests.rows_if_readable(self._services, each)}
            )
            # What it has erased too stayed only for this project's sake.
            erased = erased_images(self._bucket, project)
            used = {
                uri
                for uri in theirs.etags
                if theirs.in_datasets.get(uri) or digest(uri) not in erased.uri_digests
            }
            for uri in used:
                shared |= theirs.hashes_of(uri) & traces.hashes
            if shared:
                erasure.receipt.shared[project] = len(shared)
            erasure.others.hashes |= shared
            erasure.others.uris |= traces.uris & used

    def _bank_rows(self, redactor: Redactor, model: ObjectVersion) -> set[str]:
        """A fine-tuned model's embeddings are its own, and its copies do not say whose each row is."""
        with suppress(*UNREADABLE, KeyError):
            data = gzip.decompress(read_version(self._bucket, model))
            files = {member.name.removeprefix("./"): content for member, content in tar_members(data)}
            rows = zip(
                np.load(io.BytesIO(files[BANK_FILE])),
                redactor.references(files[REFERENCES_FILE]),
                strict=True,
            )
            return {sha256(row.tobytes()) for row, is_erased in rows if is_erased}
        return set()
