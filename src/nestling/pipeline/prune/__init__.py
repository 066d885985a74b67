"""Freeing the space that no kept version, run or rollback needs, while other work goes on.

Nothing is locked, so the order matters. Files are listed before the records are read, and removed by their
version ids, so nothing newer than those records can go. A run is marked as pruned, which stops new work from
leaning on it, and the records are then read again, to find the work that began before the mark.
"""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from nestling.aws.object_versions import ObjectVersion, erase, list_versions
from nestling.core.documents import now
from nestling.core.errors import NestlingError, NotFoundError
from nestling.core.layout import ProjectKeys
from nestling.core.runs import Run
from nestling.pipeline.batch import job as batches
from nestling.pipeline.prune import choice
from nestling.pipeline.prune.choice import Unneeded
from nestling.pipeline.prune.needs import Needs
from nestling.pipeline.services import Services


@dataclass(frozen=True)
class Item:
    project: str | None
    """None for the cache, which projects share."""
    name: str
    what: str
    bytes: int
    objects: int


@dataclass
class Pruning:
    removed: bool
    items: list[Item] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def bytes(self) -> int:
        return sum(item.bytes for item in self.items)

    @property
    def objects(self) -> int:
        return sum(item.objects for item in self.items)


def prune(services: Services, project: str | None = None, *, remove: bool = False) -> Pruning:
    """One project, or the whole stack. Without `remove`, nothing is changed."""
    pruning = Pruning(removed=remove)

    def free(owner: str | None, found: Iterable[Unneeded]) -> None:
        merged = defaultdict[tuple[str, str], list[ObjectVersion]](list)
        for each in found:
            merged[each.name, each.what] += each.versions
        for (name, what), versions in merged.items():
            if remove:
                _erase(services, versions)
            if files := [version for version in versions if not version.marker]:
                pruning.items.append(Item(owner, name, what, sum(file.size for file in files), len(files)))

    for name in services.projects.names() if project is None else [services.projects.require(project)]:
        try:
            found = _unneeded(services, name, mark=remove)
        except NestlingError as error:
            found = []
            pruning.warnings.append(f"The runs and releases of {name} are left alone. {error}")
        answers = _listed(services, f"batches/{name}/")
        found += choice.of_batches(batches.unfinished_ids(services, name), answers)
        free(name, [*found, *choice.only_old(_listed(services, f"evaluations/{name}/"))])
    if project is None:
        free(None, choice.only_old(_listed(services, "cache/")))
    return pruning


def _unneeded(services: Services, project: str, mark: bool) -> list[Unneeded]:
    keys = ProjectKeys(project)
    of_runs = _listed(services, keys.runs) + _listed(services, f"checkpoints/{project}-")
    of_releases = _listed(services, keys.releases)
    needs = Needs.read(services, project)
    if mark:
        doomed = [needs.runs[each.run] for each in choice.of_runs(project, needs, of_runs) if each.run]
        marked = {run.id for run in doomed if not run.pruned and _mark(services, run)}
        needs = Needs.read(services, project)
        for run_id in marked & needs.kept:
            with suppress(NotFoundError):
                services.runs.update(run_id, lambda stored: setattr(stored, "pruned", None))
    found = list(choice.of_runs(project, needs, of_runs))
    pruned = {run.id for run in needs.runs.values() if run.pruned} - needs.kept
    if mark:  # A run that fell out of use between the two readings has no mark, and waits for the next time.
        found = [each for each in found if each.run is None or each.run in pruned]
    pruned |= {each.run for each in found if each.run}
    return [*found, *choice.of_releases(needs, pruned, of_releases)]


def _mark(services: Services, run: Run) -> bool:
    """Unless it has been retried or registered since it was read."""
    time = now()

    def mark(stored: Run) -> None:
        if (stored.status, stored.execution) == (run.status, run.execution):
            stored.pruned = stored.pruned or time

    with suppress(NotFoundError):
        return services.runs.update(run.id, mark).pruned == time
    return False


def _listed(services: Services, prefix: str) -> list[ObjectVersion]:
    return list_versions(services.clients, services.bucket.name, prefix)


def _erase(services: Services, versions: list[ObjectVersion]) -> None:
    """In an order that is safe to cut short: no older version comes back, and no part passes for a whole."""
    turns: tuple[list[ObjectVersion], ...] = ([], [], [])
    for version in versions:
        turns[0 if not version.latest else 1 if batches.is_inputs(version.key) else 2].append(version)
    for turn in turns:
        erase(services.clients, services.bucket.name, turn)
