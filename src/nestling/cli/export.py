"""The command that writes a version to a folder that needs no nestling."""

from typing import Annotated

import typer

from nestling.cli.connect import connect
from nestling.cli.options import Json, OutputFolder, Project, StackName, VersionNumber
from nestling.cli.output import Output


def export(
    number: VersionNumber,
    project: Project,
    folder: OutputFolder,
    stack: StackName = None,
    as_json: Json = False,
    compiled: Annotated[
        bool, typer.Option("--compiled", help="Take the model that its release compiled, not the original.")
    ] = False,
) -> None:
    """The script needs only NumPy, Pillow and ONNX Runtime."""
    out = Output(as_json)
    out.result(
        connect(stack, out).project(project).export(number, folder, compiled=compiled).to_dict(),
        f"Version {number} is in {folder}. To use it:",
        f"  pip install -r {folder / 'requirements.txt'}\n  python {folder / 'predict.py'} photo.jpg",
    )
