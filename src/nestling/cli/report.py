"""The command that writes evidence and tuning charts as one offline file."""

from pathlib import Path
from typing import Annotated

import typer

from nestling.aws.clients import Clients
from nestling.cli.connect import connect
from nestling.cli.options import Json, StackName
from nestling.cli.output import Output
from nestling.core.errors import InputError
from nestling.core.names import project_of
from nestling.pipeline.review.evidence import Evidence
from nestling.reports.offline import render_report

MAX_RUNS = 20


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
    out, runs = Output(as_json), list(dict.fromkeys(run_ids or []))
    _check(runs, tuning_jobs or [], output)
    services = connect(stack, out)
    evidence = [Evidence(services, run) for run in runs]
    jobs = list(dict.fromkeys(filter(None, [*(each.tuning_job for each in evidence), *(tuning_jobs or [])])))
    page = _tuning_page(services.clients, jobs, trials_only) if jobs else ""
    try:
        output.write_text(render_report(services, evidence, page) if evidence else page, "utf-8")
    except PermissionError as error:
        raise InputError(f"{output} cannot be written: {error.strerror}. Choose another file.") from error
    document = {"path": str(output.absolute()), "runs": runs, "tuning_jobs": jobs}
    out.result(document, f"Wrote {output} ({output.stat().st_size / 1e6:.1f} MB).")


def _check(runs: list[str], jobs: list[str], output: Path) -> None:
    """Before a stack is started for nothing."""
    if not runs and not jobs:
        raise InputError("Name a run, or a tuning job with --tuning-job. `nestling runs` lists the runs.")
    if len(runs) > MAX_RUNS:
        raise InputError(f"That is {len(runs)} runs, and a report holds up to {MAX_RUNS}.")
    for run in runs:
        project_of(run)
    if output.is_dir() or not output.parent.is_dir():
        raise InputError(f"{output} cannot be written. Name a file in a folder that exists.")


def _tuning_page(clients: Clients, jobs: list[str], trials_only: bool) -> str:
    from nestling.reports.tuning import to_html, tuning_chart

    return to_html(tuning_chart(jobs, session=clients, trials_only=trials_only))
