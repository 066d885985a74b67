"""The labelling loop: batch predictions, drift checks, and suggestions of what to label (active learning)."""

import os
import re
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

from nestling.aws.bucket import Bucket
from nestling.client.arguments import PathLike, empty_folder, find_images
from nestling.client.following import job_status
from nestling.client.session import ProjectClient, Session, translate_errors
from nestling.core.dataset.examples import Example
from nestling.core.dataset.rows import Row
from nestling.core.dataset.splits import SplitName
from nestling.core.errors import InputError
from nestling.core.labels.locating import is_writable
from nestling.core.results import Result, WorkResult
from nestling.core.settings import Layer
from nestling.core.storage.layout import ProjectKeys, S3Uri
from nestling.core.tasks import DEFAULT_TASK
from nestling.core.traffic.documents import DriftCheck, SuggestedImage
from nestling.core.traffic.keys import CheckKeys, is_kept
from nestling.pipeline import batch as batches
from nestling.pipeline.batch import MAX_IMAGES
from nestling.pipeline.dataset import submit
from nestling.pipeline.services import Services
from nestling.pipeline.watch import captures, checks, frames, labels, suggestions
from nestling.pipeline.watch.captures import given_labels
from nestling.pipeline.watch.suggestions import MAX_COUNT

PREDICTIONS, MANIFEST = "predictions.csv", "model-labelled.manifest"
MISNAMED = batches.BatchAnswer("", error="Its path holds a control character, or is not text. Rename it.")
SUGGESTIONS, TASKS, INTERFACE = "suggestions.csv", "label-studio.json", "label-studio.xml"
FEWEST = checks.FEWEST


class Unlabelled(Result):
    image: str
    error: str


class Labelled(WorkResult):
    version: int
    labelled: int
    failed: list[Unlabelled]
    csv: Path
    manifest: Path
    job_failure: str | None

    @property
    def failure(self) -> str | None:
        return self.job_failure


class FindingSummary(Result):
    kind: str
    reason: str
    size: float
    """A ratio for a plain measure, and otherwise a share of the traffic."""


class LastCheck(Result):
    created: datetime
    images: int
    reasons: list[str]


class TrafficCheck(Result):
    BRIEF = ("version", "checked", "images", "drifted", "reasons", "classes", "live_accuracy")
    version: int
    source: str | None
    """The folder's name or the S3 prefix of the frames. None for the captures."""
    checked: bool
    """False if there were too few images. Captures then wait for the next check."""
    images: int
    unreadable: int
    drifted: bool
    reasons: list[str]
    findings: list[FindingSummary]
    classes: dict[str, int]
    """How many images got each answer."""
    expected: dict[str, float]
    """Each answer's share of the version's held-out images."""
    measures: dict[str, float]
    unknown: int
    review: int
    examples: str | None
    """The S3 URI of one picture of the images that show the drift best."""
    live_accuracy: labels.LiveAccuracy | None
    last: LastCheck | None
    """The newest check, if this was none. The schedule may have got there first."""


class Suggestion(Result):
    BRIEF = ("uri", "file", "labels", "label", "reason")
    uri: str
    file: str | None
    """The local original, if there is one."""
    kind: str
    reason: str
    split: SplitName
    label: str
    labels: list[str] | None = None
    confidence: float
    unknown: bool


class Suggestions(Result):
    BRIEF = ("version", "considered", "labelled", "csv", "images")
    id: str
    version: int
    images: list[Suggestion]
    considered: int
    labelled: int
    """Images that were passed over as labelled already, or as copies of one that is."""
    unreadable: int
    csv: Path
    tasks: Path


class LabellingMethods(ProjectClient):
    """Labelling in batches, watching the traffic, and suggesting images to label."""

    @translate_errors
    def label(
        self, source: PathLike, output: PathLike, *, version: int | None = None, instances: int | None = None
    ) -> Labelled:
        """Label a folder or an S3 prefix with a batch job, by the live version unless one is named."""
        source, folder = os.fspath(source), empty_folder(output)
        files = _local_images(source, "Label")
        services = self._session.open()
        live = services.projects.history(services.projects.require(self.name)).last_live
        if version is None and live is None:
            raise InputError(f"No version of {self.name} has been live. Name one with --version.")
        version = services.registry.version(self.name, version or (live.version if live else 0)).number
        settings = services.projects.settings(self.name, _on_hosts(instances))

        prefix, images, names = _locate(self._session, services, self.name, source, files)
        with self._session.progress.status("Starting the job") as say:
            batch, began = batches.Batch(self.name, version, prefix, images), time.monotonic()
            answered = batches.AnswerCounter(services.bucket, batch)

            def waiting(name: str) -> None:
                say(f"Labelled {answered():,} of {len(images):,} in {name}: {time.monotonic() - began:.0f} s")

            outcome = batches.transform(services, batch, settings.processing, waiting)
            say("Reading the answers")
            task = services.projects.task(self.name) or DEFAULT_TASK
            answers = batches.collect(services.bucket, batch, outcome.output, task)
            batches.require_whole(services, batch, outcome.output)
        misnamed = [(MISNAMED, ascii(str(file))) for file in files if not is_writable(str(file))]
        rows = misnamed + batches.with_files(answers, names)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / PREDICTIONS).write_bytes(batches.to_csv(rows, settings.labels))
        (folder / MANIFEST).write_bytes(batches.to_manifest(answers, settings.labels))
        failed = [
            Unlabelled(image=file or answer.uri, error=answer.error) for answer, file in rows if answer.error
        ]
        return Labelled(
            version=version,
            labelled=len(rows) - len(failed),
            failed=failed,
            csv=folder / PREDICTIONS,
            manifest=folder / MANIFEST,
            job_failure=outcome.failure or None,
        )

    @translate_errors
    def watch(self, source: PathLike | None = None, *, version: int | None = None) -> TrafficCheck:
        """Check a folder or an S3 prefix of frames for drift, or else the captures since the last check.

        Frames are checked against the live version, unless another is named.
        """
        source = None if source is None else os.fspath(source)
        if source is None and version is not None:
            raise InputError(
                "Captures are checked against the live version. With --version, name a source too."
            )
        files = [] if source is None else _local_images(source, "Check")
        services = self._session.open()
        bucket, last = services.bucket, None
        version, run = captures.version_to_ask(services, services.projects.require(self.name), version)
        with job_status(self._session, services) as waiting:
            if source is None:
                found = checks.watch(services, self.name, waiting)
            else:
                found = frames.watch(services, version, run, source, files, waiting)
        if source is None and isinstance(found, int):
            for id in checks.state_of(services, self.name).checks[-1:]:
                last = bucket.find(CheckKeys(self.name, id).result, DriftCheck)
            last = None if last and last.source else last
            if not (captures.live_version(services, self.name)[0].capture or found or last):
                raise InputError(captures.how_to_capture(self.name))
        check = (
            DriftCheck(id="", version=version, source=source, images=found)
            if isinstance(found, int)
            else found
        )
        measured = labels.live_accuracy(labels.newest(bucket, self.name), given_labels(bucket, self.name))
        return TrafficCheck(
            **check.model_dump(
                include={"version", "images", "classes", "expected", "measures", "unknown", "review"}
            ),
            source=check.source,
            unreadable=check.unreadable,
            checked=isinstance(found, DriftCheck),
            drifted=bool(check.findings),
            reasons=check.reasons,
            findings=[FindingSummary.from_record(each) for each in check.findings],
            examples=bucket.uri(CheckKeys(self.name, check.id).examples) if check.findings else None,
            live_accuracy=next((m for m in measured if m.version == check.version), None),
            last=LastCheck.from_record(last) if last else None,
        )

    @translate_errors
    def suggest(
        self,
        source: PathLike | None = None,
        *,
        output: PathLike,
        count: int = 100,
        version: int | None = None,
        instances: int | None = None,
    ) -> Suggestions:
        """Choose what to label next, from a folder or an S3 prefix, or else from the captures.

        The live version chooses, unless another is named.
        """
        source, folder = None if source is None else os.fspath(source), empty_folder(output)
        if not 1 <= count <= MAX_COUNT:
            raise InputError(f"The count is {count:,}, and must be from 1 to {MAX_COUNT:,}.")
        local = _local_images(source, "Choose from") if source is not None else []
        services = self._session.open()
        asked = captures.version_to_ask(services, services.projects.require(self.name), version)
        settings = services.projects.settings(self.name, _on_hosts(instances))
        named, originals = None, dict[str, list[str]]()
        if source is not None:
            prefix, images, originals = _locate(self._session, services, self.name, source, local)
            rows = [
                Row(str(S3Uri(prefix.bucket, i.key)), "", 0, manifest="", etag=i.etag.strip('"'))
                for i in images
            ]
            named = Path(source).absolute().name if local else source, rows
        with job_status(self._session, services) as waiting:
            found = suggestions.suggest(services, *asked, count, named, settings, waiting)
        copies = {
            image.uri: f"images/{_name(place, image)}" for place, image in enumerate(found.images, start=1)
        }
        (folder / "images").mkdir(parents=True, exist_ok=True)
        with self._session.progress.status("Copying the images"), ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda uri: _copy(services, uri, folder / copies[uri]), copies))
        (folder / SUGGESTIONS).write_bytes(suggestions.to_csv(found, copies, settings.labels))
        (folder / TASKS).write_bytes(suggestions.to_tasks(found, copies, settings.labels))
        (folder / INTERFACE).write_bytes(suggestions.to_interface(found, settings.labels))
        return Suggestions(
            **found.model_dump(include={"id", "version", "considered", "labelled", "unreadable"}),
            images=[
                Suggestion(
                    **image.model_dump(exclude={"picture"}),
                    file=originals.get(image.uri, [None])[0],
                    split=image.split,
                )
                for image in found.images
            ],
            csv=folder / SUGGESTIONS,
            tasks=folder / TASKS,
        )


def _local_images(source: str, verb: str) -> list[Path]:
    """The images in a folder, or none for an S3 prefix. `verb` begins the advice for a folder too large."""
    files = [] if source.startswith("s3://") else find_images(Path(source))
    if len(files) > MAX_IMAGES:
        raise InputError(f"{source} holds over {MAX_IMAGES:,} images. {verb} its subfolders one by one.")
    return files


def _on_hosts(instances: int | None) -> Layer:
    return {"processing": {"instances": instances}} if instances else {}


def _locate(
    session: Session, services: Services, project: str, source: str, files: list[Path]
) -> tuple[S3Uri, list[batches.BatchImage], dict[str, list[str]]]:
    """The images in S3, uploaded if need be, with the paths that each uploaded one came from."""
    if not files:
        prefix = S3Uri.parse(source.removesuffix("/") + "/")
        with session.progress.status("Listing the images"):
            return prefix, batches.list_images(services, prefix), {}
    examples = [Example(str(file), "", 0) for file in files if is_writable(str(file))]
    with session.progress.counting("Uploading", len(examples)) as count:
        uploaded = submit.upload_images(services.bucket, project, examples, count)
    names: dict[str, list[str]] = {}
    for stored_as, local in zip(uploaded, examples, strict=True):
        names.setdefault(stored_as.uri, []).append(local.uri)
    prefix = S3Uri(services.bucket.name, ProjectKeys(project).images)
    stored = {services.bucket.uri(o["Key"]): o for o in services.bucket.objects(prefix.key)}
    # A file that could not be read was never uploaded, and counts as empty.
    found = ((S3Uri.parse(uri).key, stored.get(uri, {"Size": 0, "ETag": ""})) for uri in sorted(names))
    return prefix, [batches.BatchImage(key, item["Size"], item["ETag"]) for key, item in found], names


def _name(place: int, image: SuggestedImage) -> str:
    """A capture keeps its name, so that an upload of the copy has the same URI."""
    name = re.sub(r"[^\w.-]+", "-", image.uri.rpartition("/")[2])[-60:]
    return name if is_kept(image.uri) else f"{place:04}-{name}"


def _copy(services: Services, uri: str, path: Path) -> None:
    bucket, key = S3Uri.parse(uri)
    with Bucket(services.clients, bucket).open(key) as body:
        path.write_bytes(body.read())
