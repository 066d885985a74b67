"""Which of a project's stored files can go, given what is needed."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from datetime import timedelta
from typing import NamedTuple

from nestling.aws.object_versions import ObjectVersion
from nestling.core.documents import now
from nestling.core.layout import RunKeys
from nestling.core.names import is_run
from nestling.pipeline.prune.needs import Needs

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
    others = (keys.neo_input, keys.known, keys.debugger, keys.policy_model)
    return array or _is_training(keys, key) or key.startswith(others)


def _part(key: str, place: int) -> str:
    return "".join(key.split("/")[place : place + 1])


def _grouped(versions: Iterable[ObjectVersion], name_of: Callable[[str], str]) -> dict[str, Versions]:
    groups = defaultdict(list)
    for version in versions:
        groups[name_of(version.key)].append(version)
    return groups
