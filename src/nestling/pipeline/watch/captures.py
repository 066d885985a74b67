"""A project's captured requests: finding and sampling them, and removing them for good.

This is done here and not by a rule of the bucket, so that it holds on a laptop too.
"""

import random
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from nestling.aws.bucket import Bucket
from nestling.aws.object_versions import ObjectVersion, erase, list_versions
from nestling.core.dataset.rows import Row
from nestling.core.errors import InputError
from nestling.core.history import Release
from nestling.core.runs.run import Run
from nestling.core.settings.sections import JobSettings
from nestling.core.storage.documents import now
from nestling.core.traffic import keys as layout
from nestling.core.traffic.documents import SuggestionLabels, TrafficJobSpec, WatchState
from nestling.core.traffic.keys import KEPT_FOR, CheckKeys, SuggestionKeys
from nestling.pipeline.jobs.standalone import StandaloneJob
from nestling.pipeline.services import Services

# A job reads a random choice of the captures' files, up to this much.
MAX_SAMPLE_BYTES = 8 * 2**30
S3Object = dict[str, Any]


def live_version(services: Services, project: str) -> tuple[Release, Run]:
    if not (release := services.projects.history(project).last_live):
        raise InputError(f"No version of {project} has been live. Approve one first.")
    run = services.runs.get(release.run or services.registry.version(project, release.version).require_run())
    run.require_unpruned()
    return release, run


def version_to_ask(services: Services, project: str, number: int | None) -> tuple[int, Run]:
    """That version, approved or not, or else the live one."""
    if number is None:
        if not services.projects.history(project).last_live:
            raise InputError(f"No version of {project} has been live. Name one with --version.")
        release, run = live_version(services, project)
        return release.version, run
    run = services.runs.get(services.registry.version(project, number).require_run())
    run.require_unpruned()
    return number, run


def list_captures(services: Services, project: str) -> list[S3Object]:
    return list(services.bucket.objects(layout.captures(project)))


def how_to_capture(project: str) -> str:
    return (
        f"The endpoint of {project} captures nothing. Use `nestling settings set monitor.capture=0.1 -p "
        f"{project}`, then `nestling endpoint --start -p {project}`."
    )


def sample_files(files: Sequence[S3Object]) -> tuple[list[str], float]:
    """A random sample of the capture files, as their keys and their share of all the bytes."""
    chosen, size = [], 0
    for file in random.Random(0).sample(files, len(files)):
        if size < MAX_SAMPLE_BYTES:
            chosen.append(file["Key"])
            size += file["Size"]
    return sorted(chosen), size / sum(file["Size"] for file in files) if size else 1


def traffic_job(
    services: Services,
    project: str,
    keys: CheckKeys | SuggestionKeys,
    module: str,
    hosts: JobSettings,
    instances: int = 1,
) -> StandaloneJob:
    """The job that reads captures or suggests images, for the spec that is stored under these keys."""
    spec = services.bucket.read(keys.spec, TrafficJobSpec)
    return StandaloneJob.from_spec(
        services,
        project,
        keys,
        spec,
        name=module.replace("_", "-"),
        module=module,
        arguments=["--run", spec.run, "--id", keys.id],
        hosts=hosts,
        instances=instances,
    )


def store_spec(services: Services, key: str, spec: TrafficJobSpec) -> None:
    """Store a job's spec, unless one is there already, which may have its attempts written into it."""
    services.bucket.swap(key, lambda old: old or spec.model_dump_json().encode())


def stored_traffic(services: Services, project: str) -> list[ObjectVersion]:
    return list_versions(services.clients, services.bucket.name, layout.traffic(project))


def expired(services: Services, project: str) -> list[ObjectVersion]:
    edge, state = now() - KEPT_FOR, layout.watch_state(project)
    listed = stored_traffic(services, project)
    return [each for each in listed if (not each.latest if each.key == state else each.time < edge)]


def expire(services: Services, project: str) -> None:
    old = expired(services, project)
    if gone := {each.key.split("/")[3] for each in old if each.key.split("/")[2] == "checks"}:

        def forget(state: WatchState) -> None:
            state.checks = [id for id in state.checks if id not in gone]
            if state.pending and state.pending.id in gone:
                state.pending = None

        services.bucket.update(layout.watch_state(project), WatchState, forget, WatchState)
    erase(services.clients, services.bucket.name, old)


def erase_all(services: Services, project: str) -> None:
    erase(services.clients, services.bucket.name, stored_traffic(services, project))


def given_labels(bucket: Bucket, project: str) -> dict[str, list[str]]:
    return (bucket.find(layout.given(project), SuggestionLabels) or SuggestionLabels()).labels


def record_labelled_captures(bucket: Bucket, project: str, rows: Iterable[Row]) -> None:
    """Every run calls it, so that a label counts whether the console, a file or Label Studio brought it."""
    record_labels(
        bucket, project, {r.uri: list(r.labels) for r in rows if r.confirmed and layout.is_kept(r.uri)}
    )


def record_labels(bucket: Bucket, project: str, labels: dict[str, list[str]]) -> None:
    if labels:
        bucket.update(
            layout.given(project),
            SuggestionLabels,
            lambda stored: stored.labels.update(labels),
            SuggestionLabels,
        )


def forget_labels(bucket: Bucket, project: str, uris: Collection[str]) -> None:
    """The images may then be suggested again."""

    def forget(stored: SuggestionLabels) -> None:
        stored.labels = {uri: labels for uri, labels in stored.labels.items() if uri not in uris}

    if uris:
        bucket.update(layout.given(project), SuggestionLabels, forget, SuggestionLabels)
