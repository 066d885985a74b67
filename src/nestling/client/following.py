"""Following a run, a release or a job to its end."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from nestling.client.progress import ProgressReporter, bullets
from nestling.client.session import Session
from nestling.core.history import History, Release
from nestling.core.runs.run import Run, Upload
from nestling.core.runs.steps import JobRef, Step, Workflow, poll_seconds
from nestling.pipeline.release import decisions
from nestling.pipeline.release.endpoint import Serving
from nestling.pipeline.services import Services
from nestling.pipeline.train import control

# Past this, an event is taken for lost, and the client does what the sweep would do later.
EVENT_PATIENCE_SECONDS = 30


def await_run(services: Services, upload: Upload) -> Run:
    deadline = time.monotonic() + EVENT_PATIENCE_SECONDS
    while time.monotonic() < deadline:
        if run := services.runs.find(upload.run_id):
            return run
        time.sleep(0.1)
    return control.on_object(services, upload.key, upload.version_id)


def follow_run(services: Services, run_id: str, progress: ProgressReporter) -> Run:
    progress.note(f"Run {run_id}", "bold")
    told: set[str] = set()
    with progress.steps(partial(_doing, services)) as display:
        while True:
            run = services.runs.get(run_id)
            display(run_id, run)
            if run.status != "running":
                return run
            cost = [run.estimate.summary, run.estimate.warning] if run.estimate else []
            for words in filter(None, [*cost, run.forecast]):
                if words not in told:
                    told.add(words)
                    progress.note(words)
            _pause(run)


def follow_releases(services: Services, project: str, since: int, progress: ProgressReporter) -> History:
    """Until no release is due or under way. `since` counts the releases that had ended before."""
    waiting_from = time.monotonic()
    with progress.steps(partial(_doing, services)) as display:
        while True:
            history = services.projects.history(project)
            for release in history.releases[since:]:
                display(f"release {release.number}", release, f"Releasing version {release.version}")
            if history.active:
                waiting_from = time.monotonic()
            elif history.due() is None:
                return history
            elif time.monotonic() - waiting_from > EVENT_PATIENCE_SECONDS:
                decisions.reconcile(services, project)
            _pause(history.active)


def _pause(work: Workflow | None) -> None:
    running = [step.elapsed for step in work.steps if step.status == "running"] if work else []
    time.sleep(min(poll_seconds(max(running, default=0)) / 4, 10))


def _doing(services: Services, step: Step) -> str:
    if step.awaiting_job:
        return services.jobs.doing(step.jobs[-1])
    lost = step.setbacks + step.waits
    return f"waiting to try again, after {lost} setbacks" if lost else ""


def release_lines(serving: Serving, made: list[Release]) -> list[str]:
    lines = [line for release in made for line in (release.headline, *bullets(release.reasons))]
    return [*lines, serving.warning] if serving.warning else lines


@contextmanager
def job_status(session: Session, services: Services) -> Iterator[Callable[[JobRef], None]]:
    """Gives a function that shows a job's latest line."""
    with session.progress.status("Starting the job") as say:
        yield lambda job: say("".join(services.jobs.tail(job, 1)).strip()[:100] or f"Waiting for {job.name}")
