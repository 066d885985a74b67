"""Labelling a folder or an S3 prefix with a version."""

import time
from pathlib import Path
from typing import Annotated

import typer

from nestling.cli.connect import connect
from nestling.cli.endpoint import find_images
from nestling.cli.options import Json, OutputFolder, Project, StackName, require_empty
from nestling.cli.output import Output, bullets
from nestling.core.errors import InputError
from nestling.core.labels import Example
from nestling.core.labels.references import is_writable
from nestling.core.layout import ProjectKeys, S3Uri
from nestling.pipeline import submit
from nestling.pipeline.batch import job, results
from nestling.pipeline.services import Services

CSV, MANIFEST = "predictions.csv", "model-labelled.manifest"
MISNAMED = results.Answer("", error="Its path holds a control character, or is not text. Rename it.")


def label(
    source: Annotated[str, typer.Argument(help="A folder of images, or an S3 prefix.")],
    project: Project,
    folder: OutputFolder,
    version: Annotated[int | None, typer.Option(help="The version to ask, in place of the live one.")] = None,
    instances: Annotated[
        int | None, typer.Option(min=1, max=100, help="Hosts that share the images.")
    ] = None,
    stack: StackName = None,
    as_json: Json = False,
) -> None:
    """It needs no endpoint. If it is interrupted, the same command joins the job again."""
    require_empty(folder)
    out, files = Output(as_json), [] if source.startswith("s3://") else find_images(Path(source))
    if len(files) > job.MAX_IMAGES:
        raise InputError(f"{source} holds over {job.MAX_IMAGES:,} images. Label its subfolders one by one.")
    services = connect(stack, out)
    live = services.projects.history(services.projects.require(project)).last_live
    if version is None and live is None:
        raise InputError(f"No version of {project} has been live. Name one with --version.")
    version = services.registry.version(project, version or (live.version if live else 0)).number
    hosts = services.projects.settings(project, {"processing": {"instances": instances}} if instances else {})

    with out.stderr.status("Listing the images") as status:
        prefix, images, names = _locate(services, project, source, files)
        batch, began = job.Batch(project, version, prefix, images), time.monotonic()

        def waiting(name: str) -> None:
            status.update(f"Labelling {len(images):,} images in {name}: {time.monotonic() - began:.0f} s")

        outcome = job.transform(services, batch, hosts.processing, waiting)
        answers = results.collect(services.bucket, batch, outcome.output)
    misnamed = [(MISNAMED, ascii(str(file))) for file in files if not is_writable(str(file))]
    rows = misnamed + results.with_files(answers, names)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / CSV).write_bytes(results.to_csv(rows))
    (folder / MANIFEST).write_bytes(results.to_manifest(answers))
    failed = [{"image": file or answer.uri, "error": answer.error} for answer, file in rows if answer.error]
    labelled = len(rows) - len(failed)
    out.result(
        {
            "version": version,
            "labelled": labelled,
            "failed": failed,
            "csv": str(folder / CSV),
            "manifest": str(folder / MANIFEST),
            "job_failure": outcome.failure or None,
        },
        f"Version {version} labelled {labelled:,} of {len(rows):,} images, least confident first:",
        f"  {folder / CSV}\n  {folder / MANIFEST}",
        *bullets(f"{row['image']}: {row['error']}" for row in failed[:10]),
        'Correct either file, set human-annotated to "yes" where you checked, and `nestling run` it.',
    )
    if outcome.failure:
        out.note(f"{outcome.failure} The same command runs it again.", "red")
        raise typer.Exit(1)


def _locate(
    services: Services, project: str, source: str, files: list[Path]
) -> tuple[S3Uri, list[job.Image], dict[str, list[str]]]:
    """The images in S3, uploaded if need be, with the paths that each uploaded one came from."""
    if not files:
        prefix = S3Uri.parse(source.removesuffix("/") + "/")
        return prefix, job.list_images(services, prefix), {}
    examples = [Example(str(file), "", 0) for file in files if is_writable(str(file))]
    uploaded = submit.upload_images(services.bucket, project, examples, lambda: None)
    names: dict[str, list[str]] = {}
    for stored_as, local in zip(uploaded, examples, strict=True):
        names.setdefault(stored_as.ref, []).append(local.ref)
    prefix = S3Uri(services.bucket.name, ProjectKeys(project).images)
    stored = {services.bucket.uri(o["Key"]): o for o in services.bucket.objects(prefix.key)}
    # A file that could not be read was never uploaded, and counts as empty.
    found = ((S3Uri.parse(uri).key, stored.get(uri, {"Size": 0, "ETag": ""})) for uri in sorted(names))
    return prefix, [job.Image(key, item["Size"], item["ETag"]) for key, item in found], names
