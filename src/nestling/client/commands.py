"""The methods that name no project. A connection has them, and so does each of its projects."""

import os
from collections.abc import Iterable
from pathlib import Path

from nestling.client import report, runs, sources
from nestling.client.arguments import Overrides, PathLike
from nestling.client.link import Link, explained
from nestling.client.report import Report
from nestling.client.runs import RunDetails, RunLogs, run_id
from nestling.client.sources import Check
from nestling.pipeline.review.views import Run


class Commands:
    def __init__(self, link: Link) -> None:
        self._link = link

    def check(self, source: PathLike, settings: Overrides = None) -> Check:
        """Read a source's labels, and open no image. Only an S3 URI needs a stack."""
        return sources.check(self._link, os.fspath(source), settings)

    @explained
    def show(self, run: Run | str, *, wait: bool = False) -> RunDetails:
        """A run as it stands now, with its data report. `wait` follows it to its end first."""
        return runs.show(self._link, run_id(run), wait)

    @explained
    def logs(self, run: Run | str, *, step: str | None = None) -> RunLogs:
        """What a run's jobs logged."""
        return runs.logs(self._link, run_id(run), step)

    @explained
    def retry(self, run: Run | str, *, wait: bool = True) -> Run:
        """Go on with a failed or cancelled run, from its finished work and with its own settings."""
        return runs.retry(self._link, run_id(run), wait)

    @explained
    def cancel(self, run: Run | str) -> Run:
        """Cancel a run, and stop its job."""
        return runs.cancel(self._link, run_id(run))

    @explained
    def register(self, run: Run | str, reason: str) -> Run:
        """Register a declined run anyway. The reason is kept, and the version waits for approval."""
        return runs.register(self._link, run_id(run), reason)

    @explained
    def report(
        self,
        runs: Run | str | Iterable[Run | str],
        output: PathLike,
        *,
        tuning_jobs: str | Iterable[str] = (),
        trials_only: bool = False,
    ) -> Report:
        """Write runs' evidence, and any tuning jobs' charts, as one HTML file that needs no network."""
        named = [runs] if isinstance(runs, Run | str) else runs
        jobs = [tuning_jobs] if isinstance(tuning_jobs, str) else list(tuning_jobs)
        return report.report(self._link, list(map(run_id, named)), Path(output), jobs, trials_only)
