"""The command that labels a folder or an S3 prefix with a version."""

from typing import Annotated

import typer

from nestling.cli.connect import connect
from nestling.cli.options import Json, OutputFolder, Project, StackName
from nestling.cli.output import Output, bullets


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
    out = Output(as_json)
    done = connect(stack, out).project(project).label(source, folder, version=version, instances=instances)
    images = done.labelled + len(done.failed)
    out.result(
        done.to_dict(),
        f"Version {done.version} labelled {done.labelled:,} of {images:,} images, the most doubtful first:",
        f"  {done.csv}\n  {done.manifest}",
        *bullets(f"{row.image}: {row.error}" for row in done.failed[:10]),
        'Correct either file, set human-annotated to "yes" where you checked, and `nestling run` it.',
    )
    if done.job_failure:
        out.note(f"{done.job_failure} The same command runs it again.", "red")
        raise typer.Exit(1)
