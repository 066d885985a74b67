"""Finding the work whose event never came, or whose execution died."""

import logging
from dataclasses import dataclass, field

from nestling.core.errors import NestlingError
from nestling.pipeline.release import decisions, housekeeping
from nestling.pipeline.services import Services
from nestling.pipeline.train import control, intake, manifests, tracking


@dataclass
class Swept:
    started: list[str] = field(default_factory=list)
    recovered: list[str] = field(default_factory=list)
    releasing: list[str] = field(default_factory=list)


def sweep(services: Services, *, reindex: bool = False) -> Swept:
    """With `reindex`, every run's record is read from the bucket, whatever the index says of it."""
    swept, failed = Swept(), []
    for project in services.projects.names():
        try:
            _sweep_runs(services, project, swept, reindex)
            _sweep_releases(services, project, swept)
        except Exception:
            # One project's trouble must not leave the others unswept.
            logging.getLogger(__name__).exception("Could not sweep project %s", project)
            failed.append(project)
    if failed:
        raise NestlingError(f"Could not sweep {', '.join(failed)}. The sweep function's log has the cause.")
    return swept


def _sweep_runs(services: Services, project: str, swept: Swept, reindex: bool) -> None:
    ended = set() if reindex else {r.id for r in services.runs.newest_first(project) if r.status != "running"}
    known = set(services.runs.stored_ids(project))
    for run in filter(None, map(services.runs.find, known - ended)):
        services.runs.index(run)
        if run.status == "running" and control.recover(services, run):
            swept.recovered.append(run.id)
    for upload in sorted(manifests.uploads(services, project), key=lambda upload: upload.time):
        if upload.run_id not in known:
            swept.started.append(intake.start(services, upload).id)
    for run in services.runs.newest_first(project):
        tracking.resume(services, run)


def _sweep_releases(services: Services, project: str, swept: Swept) -> None:
    history = decisions.reconcile(services, project)
    if history.active:
        swept.releasing.append(project)
    if history.stopped:
        housekeeping.remove_endpoint(services, project)
    housekeeping.repair(services, project, history)
