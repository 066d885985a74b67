"""The arguments and options that commands share."""

from pathlib import Path
from typing import Annotated

import typer

from nestling.client.arguments import read_toml
from nestling.core.settings import Layer, check_layer, merge, parse_assignments

Project = Annotated[str, typer.Option("--project", "-p", help="The project's name.")]
AnyProject = Annotated[str | None, typer.Option("--project", "-p", help="One project, in place of them all.")]
RunId = Annotated[str, typer.Argument(metavar="RUN", help="A run's id.")]
VersionNumber = Annotated[int, typer.Argument(metavar="N", help="A version's number.")]
Source = Annotated[str, typer.Argument(help="A label file or its S3 URI, a dataset's folder, or a zip file.")]
SettingsFile = Annotated[Path | None, typer.Option("--settings", help="A TOML file of settings.")]
Assignments = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="One setting.")]
OutputFolder = Annotated[Path, typer.Option("--output", "-o", help="A new or empty folder.", file_okay=False)]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]
Wait = Annotated[bool, typer.Option("--wait/--no-wait", help="Follow the work to its end.")]


def read_overrides(file: Path | None, assignments: list[str] | None) -> Layer:
    """Checked at once, so that a slip costs neither a stack's start nor an upload."""
    layer = merge(read_toml(file) if file else {}, parse_assignments(assignments or []))
    check_layer(layer, str(file) if file and not assignments else "settings")
    return layer
