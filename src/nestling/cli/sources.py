"""The command that reads a source's labels, and does nothing else."""

from nestling.cli.invocation import Invocation
from nestling.cli.options import Assignments, SettingsFile, Source, read_overrides
from nestling.cli.tables import table
from nestling.client.session import Session
from nestling.client.sources import SourceMethods
from nestling.core.tasks.text import TASK_TEXTS


def check(
    cli: Invocation, source: Source, settings: SettingsFile = None, assignments: Assignments = None
) -> None:
    """The exit status is 2 if a run would refuse these labels. Only an S3 URI needs a stack."""
    # Not through `connect`, so that a local source is read without waiting for boto3.
    found = SourceMethods(Session(cli.stack, cli)).check(source, read_overrides(settings, assignments))
    noun = TASK_TEXTS[found.task].label_noun
    cli.result(found, table([noun, "images"], found.classes.items()), "", *found.summary)
