"""Finding the work whose event never came or whose execution died, and what was deleted or damaged."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta

from nestling.aws.run_records import NoSuchRunError, position
from nestling.core.errors import NestlingError
from nestling.core.runs.run import Run
from nestling.core.storage.documents import now
from nestling.pipeline.dataset import manifests
from nestling.pipeline.release import decisions, endpoint
from nestling.pipeline.services import Services
from nestling.pipeline.train import control, tracking

# A job that outlasts its run can bring back a deleted folder, so until then the record itself is looked for.
_AFTERMATH = timedelta(hours=1)


@dataclass
class Swept:
    started: list[str] = field(default_factory=list)
    recovered: list[str] = field(default_factory=list)
    releasing: list[str] = field(default_factory=list)
    deleted: list[str] = field(default_factory=list)
    troubles: list[str] = field(default_factory=list)
    """What only a person can mend."""


def sweep(services: Services, *, reindex: bool = False) -> Swept:
    """With `reindex`, every run's record is read from the bucket, whatever the index says of it."""
    swept = Swept()
    projects = [_Sweep(services, project, swept) for project in services.projects.names()]
    for project in projects:
        project.sweep(reindex)
    if failed := [project.name for project in projects if project.failed]:
        raise NestlingError(f"Could not sweep {', '.join(failed)}. The sweep function's log has the cause.")
    return swept


class _Sweep:
    """One project's."""

    def __init__(self, services: Services, name: str, swept: Swept) -> None:
        self.services, self.name, self.swept = services, name, swept
        self.troubles: list[str] = []
        self.failed = False

    def sweep(self, reindex: bool) -> None:
        with self._apart():
            self._runs(reindex)
        with self._apart():
            self._releases()
        with self._apart():
            self._report()

    @contextmanager
    def _apart(self) -> Iterator[None]:
        """One thing's trouble must not leave the others unswept."""
        try:
            yield
        except NoSuchRunError:
            pass  # It was deleted just now, which the next sweep will find.
        except NestlingError as error:
            self.troubles.append(str(error))
        except Exception:
            logging.getLogger(__name__).exception("Could not sweep all of project %s", self.name)
            self.failed = True

    def _runs(self, reindex: bool) -> None:
        services, runs = self.services, self.services.runs
        # A run is stored before it is indexed, so in this order one that has no folder has lost it.
        entries, stored = list(runs.entries(self.name)), set(runs.stored_ids(self.name))
        listed: dict[str, list[Run]] = {run_id: [] for run_id in stored}
        for place, run in entries:
            if run and position(run) == place:
                listed.setdefault(run.id, []).append(run)
            else:
                runs.unindex(self.name, place)
        deleted, recorded = runs.deleted_ids(self.name), set()
        for run_id, copies in sorted(listed.items()):
            recorded.add(run_id)
            if reindex or run_id not in stored or len(copies) != 1 or not _long_ended(copies[0]):
                with self._apart():
                    if not self._run(run_id, copies):
                        recorded.remove(run_id)
        for upload in sorted(manifests.uploads(services, self.name), key=lambda upload: upload.time):
            if upload.run_id in recorded or upload.run_id in deleted:
                continue
            with self._apart():
                if runs.was_deleted(upload.run_id) and not runs.find(upload.run_id):
                    runs.forget(self.name, upload.run_id)
                else:
                    self.swept.started.append(control.start(services, upload).id)
        for run in runs.newest_first(self.name):
            with self._apart():
                tracking.resume(services, run)

    def _run(self, run_id: str, listed: list[Run]) -> bool:
        """Mend its record, its place in the index and its execution. Returns whether there is such a run."""
        services = self.services
        try:
            run = services.runs.update(run_id)
        except NoSuchRunError:
            for copy in listed:
                control.halt(services, copy, "The run was deleted.")
            if listed:
                services.runs.forget(self.name, run_id)
                self.swept.deleted.append(run_id)
            return False
        for copy in listed:
            if position(copy) != position(run):
                services.runs.unindex(self.name, position(copy))
        if run.status == "running" and control.recover(services, run):
            self.swept.recovered.append(run.id)
        return True

    def _releases(self) -> None:
        services, project = self.services, self.name
        history = decisions.reconcile(services, project)
        if history.stopped:
            endpoint.remove_endpoint(services, project)
        elif trouble := endpoint.repair(services, project, history):
            self.troubles.append(trouble)
        if services.projects.history(project).active:
            self.swept.releasing.append(project)
        if history.releases:
            endpoint.remove_smoke_tests(services, project)

    def _report(self) -> None:
        """The topic hears of a trouble when it begins, and not every five minutes."""
        self.swept.troubles += self.troubles
        told = self.services.projects.history(self.name).told
        for trouble in self.troubles:
            if trouble not in told:
                self.services.notifier.notify(self.name, "needs attention", trouble)
        # A sweep that failed may not have seen all that is still wrong.
        telling = sorted({*self.troubles, *(told if self.failed else ())})
        if telling != told:
            self.services.projects.update_history(
                self.name, lambda history: setattr(history, "told", telling)
            )


def _long_ended(run: Run) -> bool:
    return run.status != "running" and run.finished is not None and now() - run.finished > _AFTERMATH
