"""Removing what costs money, after a preview."""

from nestling.client.link import Link
from nestling.core.results import Result
from nestling.pipeline.operations import teardown


class Resource(Result):
    project: str
    kind: str
    name: str


class Destroyed(Result):
    removed: bool
    resources: list[Resource]
    """What was removed, or what would be."""
    remaining: list[Resource]


def destroy(link: Link, project: str | None, yes: bool) -> Destroyed:
    services = link.open()
    projects = teardown.owners(services, project)
    doomed = [
        Resource(**dict(resource)) for name in projects for resource in teardown.removable(services, name)
    ]
    if yes:
        with link.progress.status("Removing"):
            for name in projects:
                teardown.destroy(services, name)
    kept = [
        Resource(**dict(resource)) for name in projects for resource in teardown.remaining(services, name)
    ]
    return Destroyed(removed=yes, resources=doomed, remaining=kept)
