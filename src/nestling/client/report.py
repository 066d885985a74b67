"""Writing runs' evidence and tuning charts as one offline file."""

from pathlib import Path

from nestling.aws.clients import Clients
from nestling.client.link import Link
from nestling.core.errors import InputError
from nestling.core.results import Result
from nestling.pipeline.review.evidence import Evidence

MAX_RUNS = 20


class Report(Result):
    path: Path
    runs: list[str]
    tuning_jobs: list[str]


def report(link: Link, runs: list[str], output: Path, tuning_jobs: list[str], trials_only: bool) -> Report:
    from nestling.reports.offline import render_report  # Its charts are slow to import.

    runs = list(dict.fromkeys(runs))
    _check(runs, tuning_jobs, output)
    services = link.open()
    evidence = [Evidence(services, run) for run in runs]
    jobs = list(dict.fromkeys(filter(None, [*(each.tuning_job for each in evidence), *tuning_jobs])))
    page = _tuning_page(services.clients, jobs, trials_only) if jobs else ""
    try:
        output.write_text(render_report(services, evidence, page) if evidence else page, "utf-8")
    except PermissionError as error:
        raise InputError(f"{output} cannot be written: {error.strerror}. Choose another file.") from error
    return Report(path=output.absolute(), runs=runs, tuning_jobs=jobs)


def _check(runs: list[str], jobs: list[str], output: Path) -> None:
    """Before a stack is started for nothing."""
    if not runs and not jobs:
        raise InputError("Name a run, or a tuning job with --tuning-job. `nestling runs` lists the runs.")
    if len(runs) > MAX_RUNS:
        raise InputError(f"That is {len(runs)} runs, and a report holds up to {MAX_RUNS}.")
    if output.is_dir() or not output.parent.is_dir():
        raise InputError(f"{output} cannot be written. Name a file in a folder that exists.")


def _tuning_page(clients: Clients, jobs: list[str], trials_only: bool) -> str:
    from nestling.reports.tuning import to_html, tuning_chart

    return to_html(tuning_chart(jobs, session=clients, trials_only=trials_only))
