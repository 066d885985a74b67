"""Labelling a folder or an S3 prefix with a version."""

import time
from pathlib import Path

from nestling.client.arguments import find_images
from nestling.client.link import Link
from nestling.core.dataset.examples import Example
from nestling.core.errors import InputError
from nestling.core.labels.locating import is_writable
from nestling.core.results import Result, WorkResult
from nestling.core.storage.layout import ProjectKeys, S3Uri
from nestling.pipeline import batch as batches
from nestling.pipeline.dataset import submit
from nestling.pipeline.services import Services

CSV, MANIFEST = "predictions.csv", "model-labelled.manifest"
MISNAMED = batches.BatchAnswer("", error="Its path holds a control character, or is not text. Rename it.")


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


def label(
    link: Link, project: str, source: str, folder: Path, version: int | None, instances: int | None
) -> Labelled:
    files = [] if source.startswith("s3://") else find_images(Path(source))
    if len(files) > batches.MAX_IMAGES:
        raise InputError(
            f"{source} holds over {batches.MAX_IMAGES:,} images. Label its subfolders one by one."
        )
    services = link.open()
    live = services.projects.history(services.projects.require(project)).last_live
    if version is None and live is None:
        raise InputError(f"No version of {project} has been live. Name one with --version.")
    version = services.registry.version(project, version or (live.version if live else 0)).number
    overrides = {"processing": {"instances": instances}} if instances else {}
    settings = services.projects.settings(project, overrides)

    prefix, images, names = locate(link, services, project, source, files)
    with link.progress.status("Starting the job") as say:
        batch, began = batches.Batch(project, version, prefix, images), time.monotonic()
        answered = batches.AnswerCounter(services.bucket, batch)

        def waiting(name: str) -> None:
            say(f"Labelled {answered():,} of {len(images):,} in {name}: {time.monotonic() - began:.0f} s")

        outcome = batches.transform(services, batch, settings.processing, waiting)
        say("Reading the answers")
        answers = batches.collect(services.bucket, batch, outcome.output)
        batches.require_whole(services, batch, outcome.output)
    misnamed = [(MISNAMED, ascii(str(file))) for file in files if not is_writable(str(file))]
    rows = misnamed + batches.with_files(answers, names)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / CSV).write_bytes(batches.to_csv(rows, settings.labels))
    (folder / MANIFEST).write_bytes(batches.to_manifest(answers, settings.labels))
    failed = [
        Unlabelled(image=file or answer.uri, error=answer.error) for answer, file in rows if answer.error
    ]
    return Labelled(
        version=version,
        labelled=len(rows) - len(failed),
        failed=failed,
        csv=folder / CSV,
        manifest=folder / MANIFEST,
        job_failure=outcome.failure or None,
    )


def locate(
    link: Link, services: Services, project: str, source: str, files: list[Path]
) -> tuple[S3Uri, list[batches.BatchImage], dict[str, list[str]]]:
    """The images in S3, uploaded if need be, with the paths that each uploaded one came from."""
    if not files:
        prefix = S3Uri.parse(source.removesuffix("/") + "/")
        with link.progress.status("Listing the images"):
            return prefix, batches.list_images(services, prefix), {}
    examples = [Example(str(file), "", 0) for file in files if is_writable(str(file))]
    with link.progress.counting("Uploading", len(examples)) as count:
        uploaded = submit.upload_images(services.bucket, project, examples, count)
    names: dict[str, list[str]] = {}
    for stored_as, local in zip(uploaded, examples, strict=True):
        names.setdefault(stored_as.uri, []).append(local.uri)
    prefix = S3Uri(services.bucket.name, ProjectKeys(project).images)
    stored = {services.bucket.uri(o["Key"]): o for o in services.bucket.objects(prefix.key)}
    # A file that could not be read was never uploaded, and counts as empty.
    found = ((S3Uri.parse(uri).key, stored.get(uri, {"Size": 0, "ETag": ""})) for uri in sorted(names))
    return prefix, [batches.BatchImage(key, item["Size"], item["ETag"]) for key, item in found], names
