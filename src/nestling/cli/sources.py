"""The command that reads a source's labels, and does nothing else."""

from nestling.cli.options import Assignments, Json, SettingsFile, Source, StackName, read_overrides
from nestling.cli.output import Output, table
from nestling.client import sources
from nestling.client.link import Link


def check(
    source: Source,
    settings: SettingsFile = None,
    assignments: Assignments = None,
    stack: StackName = None,
    as_json: Json = False,
) -> None:
    """The exit status is 2 if no row is usable, or no local image exists. Only an S3 URI needs a stack."""
    out = Output(as_json)
    # Not through `connect`, so that a local source is read without waiting for boto3.
    found = sources.check(Link(stack, out), source, read_overrides(settings, assignments))
    heading = "tag" if found.task == "multi-label" else "class"
    out.result(found.to_dict(), table([heading, "images"], found.classes.items()), "", *found.summary)
