"""Removing callers' images for good: when they are old, and when the project is destroyed.

This is done here and not by a rule of the bucket, so that it holds on a laptop too.
"""

from nestling.aws.object_versions import ObjectVersion, erase, list_versions
from nestling.core.storage.documents import now
from nestling.core.traffic import keys as layout
from nestling.core.traffic.documents import WatchState
from nestling.core.traffic.keys import KEPT_FOR
from nestling.pipeline.services import Services


def stored(services: Services, project: str) -> list[ObjectVersion]:
    return list_versions(services.clients, services.bucket.name, layout.traffic(project))


def expired(services: Services, project: str) -> list[ObjectVersion]:
    edge, state = now() - KEPT_FOR, layout.watch_state(project)
    listed = stored(services, project)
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
    erase(services.clients, services.bucket.name, stored(services, project))
