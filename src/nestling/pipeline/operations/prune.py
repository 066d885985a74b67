"""Freeing the space that no kept version, run or rollback needs, while other work goes on.

Nothing is locked, so the order matters. Files are listed before the records are read, and removed by their
version ids, so nothing newer than those records can go. A run is marked as pruned, which stops new work from
leaning on it, and the records are then read again, to find the work that began before the mark.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from typing import NamedTuple

from nestling.aws.object_versions import ObjectVersion, erase, list_versions
from nestling.core.errors import NestlingError, NotFoundError
from nestling.core.runs.run import Run
from nestling.core.storage.documents import now
from nestling.core.storage.layout import ProjectKeys, RunKeys
from nestling.core.storage.names import is_run
from nestling.pipeline import batch as batches
from nestling.pipeline.operations.needs import Needs
from nestling.pipeline.services import Services

# The command that asked for a batch reads its answers after the job has ended.
_BATCH_READING = timedelta(hours=1)
_MODEL = "/model.tar.gz"
Versions = list[ObjectVersion]


class Unneeded(NamedTuple):
    name: str
    what: str
    versions: Versions
    run: str | None = None
    """The run that loses its model, or the means to make it, which must be marked as pruned first."""


def of_runs(project: str, needs: Needs, listed: Versions) -> Iterator[Unneeded]:
    """`listed` holds the runs' folders and their checkpoints."""
    by_run = _grouped(listed, lambda key: _part(key, 1 if key.startswith("checkpoints/") else 2))
    for run_id, versions in by_run.items():
        if not is_run(run_id, project) or run_id in needs.in_use:
            continue
        keys, run = RunKeys(run_id), needs.runs.get(run_id)
        # A lost record is restored from its earlier versions, which also show that a run was deleted.
        files = [version for version in versions if version.key != keys.record]
        if run_id not in needs.kept:
            large = [version for version in files if _is_large(keys, version.key)]
            if run is None:
                yield Unneeded(f"run {run_id}", "what is left of a deleted run", _with_old(large, files))
                continue
            ending = f"version {run.version}" if run.version else run.status
            if large:
                yield Unneeded(f"run {run_id}", f"model and embeddings ({ending})", large, run_id)
            yield _old(_without(files, large))
        elif run and run.step("train").settled:
            spare = [v for v in files if _is_training(keys, v.key) and v.key not in needs.models]
            yield Unneeded(f"run {run_id}", "checkpoints, and other trials' models", spare)


def of_releases(needs: Needs, pruned: Collection[str], listed: Versions) -> Iterator[Unneeded]:
    """A version keeps its artifact until its run is in `pruned`. A release with no record is left alone."""
    needed = needs.served | {key for key, run in needs.shipped.items() if run not in pruned}
    for number, versions in _grouped(listed, lambda key: _part(key, 2)).items():
        if number.isdecimal() and int(number) in needs.spent:
            built = (version for version in versions if _part(version.key, 3) in ("compiled", "artifact"))
            spare = [version for version in built if version.key not in needed]
            yield Unneeded(f"release {number}", "copies that no endpoint will load", spare)


def of_batches(unfinished: Collection[str], listed: Versions) -> Iterator[Unneeded]:
    for batch, versions in _grouped(listed, lambda key: _part(key, 2)).items():
        if batch not in unfinished and now() - max(version.time for version in versions) > _BATCH_READING:
            yield Unneeded(f"batch {batch}", "answers", versions)


def only_old(listed: Versions) -> Iterator[Unneeded]:
    yield _old(listed)


def _old(listed: Versions) -> Unneeded:
    return Unneeded("earlier versions", "files that were replaced or deleted", _with_old([], listed))


def _with_old(chosen: Versions, listed: Versions) -> Versions:
    return chosen + [version for version in _without(listed, chosen) if version.marker or not version.latest]


def _without(listed: Versions, chosen: Versions) -> Versions:
    taken = set(chosen)
    return [version for version in listed if version not in taken]


def _is_training(keys: RunKeys, key: str) -> bool:
    return key.startswith(keys.checkpoints) or (key.startswith(keys.training) and key.endswith(_MODEL))


def _is_large(keys: RunKeys, key: str) -> bool:
    """The rest of a run is its evidence, and the rows that later runs read."""
    array = key.endswith(".npy") and key.startswith((keys.dataset, keys.split("test", "")))
    others = (keys.neo_input, keys.neo_head, keys.known, keys.debugger, keys.policy_model)
    return array or _is_training(keys, key) or key.startswith(others)


def _part(key: str, place: int) -> str:
    return "".join(key.split("/")[place : place + 1])


def _grouped(versions: Iterable[ObjectVersion], name_of: Callable[[str], str]) -> dict[str, Versions]:
    groups = defaultdict(list)
    for version in versions:
        groups[name_of(version.key)].append(version)
    return groups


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
        found += of_batches(batches.unfinished_ids(services, name), answers)
        free(name, [*found, *only_old(_listed(services, f"evaluations/{name}/"))])
    if project is None:
        free(None, only_old(_listed(services, "cache/")))
    return pruning


def _unneeded(services: Services, project: str, mark: bool) -> list[Unneeded]:
    keys = ProjectKeys(project)
    run_files = _listed(services, keys.runs) + _listed(services, f"checkpoints/{project}-")
    release_files = _listed(services, keys.releases)
    needs = Needs.read(services, project)
    if mark:
        doomed = [needs.runs[each.run] for each in of_runs(project, needs, run_files) if each.run]
        marked = {run.id for run in doomed if not run.pruned and _mark(services, run)}
        needs = Needs.read(services, project)
        for run_id in marked & needs.kept:
            with suppress(NotFoundError):
                services.runs.update(run_id, lambda stored: setattr(stored, "pruned", None))
    found = list(of_runs(project, needs, run_files))
    pruned = {run.id for run in needs.runs.values() if run.pruned} - needs.kept
    if mark:  # A run that fell out of use between the two readings has no mark, and waits for the next time.
        found = [each for each in found if each.run is None or each.run in pruned]
    pruned |= {each.run for each in found if each.run}
    return [*found, *of_releases(needs, pruned, release_files)]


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
