"""Labelling images with a version, and choosing those that people should label next (active learning)."""

import os
import re
import time
from concurrent.futures import ThreadPoolExecutor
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
from nestling.core.storage.layout import ProjectKeys, S3Uri
from nestling.core.tasks import DEFAULT_TASK
from nestling.core.traffic.documents import SuggestedImage
from nestling.core.traffic.keys import is_kept
from nestling.pipeline import batch as batches
from nestling.pipeline.batch import MAX_IMAGES
from nestling.pipeline.dataset import submit
from nestling.pipeline.services import Services
from nestling.pipeline.watch import captures, suggestions
from nestling.pipeline.watch.suggestions import MAX_COUNT

PREDICTIONS, MANIFEST = "predictions.csv", "model-labelled.manifest"
MISNAMED = batches.BatchAnswer("", error="Its path holds a control character, or is not text. Rename it.")
SUGGESTIONS, TASKS, INTERFACE = "suggestions.csv", "label-studio.json", "label-studio.xml"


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
    """Batch labelling, and suggestions."""

    @translate_errors
    def label(
        self, source: PathLike, output: PathLike, *, version: int | None = None, instances: int | None = None
    ) -> Labelled:
        """Label a folder or an S3 prefix with a batch job, by the live version unless one is named."""
        source, folder = os.fspath(source), empty_folder(output)
        files = [] if source.startswith("s3://") else find_images(Path(source))
        if len(files) > batches.MAX_IMAGES:
            raise InputError(
                f"{source} holds over {batches.MAX_IMAGES:,} images. Label its subfolders one by one."
            )
        services = self._session.open()
        live = services.projects.history(services.projects.require(self.name)).last_live
        if version is None and live is None:
            raise InputError(f"No version of {self.name} has been live. Name one with --version.")
        version = services.registry.version(self.name, version or (live.version if live else 0)).number
        overrides = {"processing": {"instances": instances}} if instances else {}
        settings = services.projects.settings(self.name, overrides)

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
    def suggest(
        self,
        source: PathLike | None = None,
        *,
        output: PathLike,
        count: int = 100,
        instances: int | None = None,
    ) -> Suggestions:
        """Choose what to label next, from a folder or an S3 prefix, or else from the captures."""
        source, folder = None if source is None else os.fspath(source), empty_folder(output)
        if not 1 <= count <= MAX_COUNT:
            raise InputError(f"The count is {count:,}, and must be from 1 to {MAX_COUNT:,}.")
        local = [] if source is None or source.startswith("s3://") else find_images(Path(source))
        if len(local) > MAX_IMAGES:
            raise InputError(
                f"{source} holds over {MAX_IMAGES:,} images. Choose from its subfolders one by one."
            )
        services = self._session.open()
        captures.live_version(services, services.projects.require(self.name))
        settings = services.projects.settings(
            self.name, {"processing": {"instances": instances}} if instances else {}
        )
        named, originals = None, dict[str, list[str]]()
        if source is not None:
            prefix, images, originals = _locate(self._session, services, self.name, source, local)
            rows = [
                Row(str(S3Uri(prefix.bucket, i.key)), "", 0, manifest="", etag=i.etag.strip('"'))
                for i in images
            ]
            named = Path(source).absolute().name if local else source, rows
        with job_status(self._session, services) as waiting:
            found = suggestions.suggest(services, self.name, count, named, settings, waiting)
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
