"""Freeing space, after a preview."""

from dataclasses import asdict

from nestling.client.link import Link
from nestling.core.results import Result
from nestling.pipeline.operations import prune as pipeline


class Item(Result):
    project: str | None
    """None for the cache, which projects share."""
    name: str
    what: str
    bytes: int
    objects: int


class Pruned(Result):
    removed: bool
    bytes: int
    """What was freed, or what would be."""
    objects: int
    items: list[Item]
    warnings: list[str]


def prune(link: Link, project: str | None, yes: bool) -> Pruned:
    services = link.open()
    with link.progress.status("Removing what nothing needs" if yes else "Finding what nothing needs"):
        found = pipeline.prune(services, project, remove=yes)
    items = [Item(**asdict(item)) for item in found.items]
    return Pruned(removed=yes, bytes=found.bytes, objects=found.objects, items=items, warnings=found.warnings)
