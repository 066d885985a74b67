"""The command that writes evidence and tuning charts as one offline file."""

from pathlib import Path
from typing import Annotated

import typer

from nestling.cli.connect import connect
from nestling.cli.options import Json, StackName
from nestling.cli.output import Output


def report(
    output: Annotated[Path, typer.Option("--output", "-o", help="The HTML file to write.")],
    run_ids: Annotated[list[str] | None, typer.Argument(metavar="RUN...", help="Runs' ids.")] = None,
    tuning_jobs: Annotated[
        list[str] | None, typer.Option("--tuning-job", metavar="NAME", help="Any SageMaker tuning job.")
    ] = None,
    trials_only: Annotated[
        bool, typer.Option("--trials-only", help="Leave out the charts of each trial's own metrics.")
    ] = False,
    stack: StackName = None,
    as_json: Json = False,
) -> None:
    """Tuned runs, their warm starts' parents and every --tuning-job share one set of charts."""
    out = Output(as_json)
    written = connect(stack, out).report(
        run_ids or [], output, tuning_jobs=tuning_jobs or [], trials_only=trials_only
    )
    out.result(written.to_dict(), f"Wrote {output} ({output.stat().st_size / 1e6:.1f} MB).")
