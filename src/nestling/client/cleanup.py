"""Freeing storage, and removing what costs money. Both preview before they remove."""

from nestling.client.session import StackClient, translate_errors
from nestling.core.results import Result
from nestling.pipeline.operations import prune as pipeline
from nestling.pipeline.operations import teardown


class PrunedItem(Result):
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
    items: list[PrunedItem]
    warnings: list[str]


class Destroyed(Result):
    removed: bool
    resources: list[teardown.Resource]
    """What was removed, or what would be."""
    remaining: list[teardown.Resource]


class CleanupMethods(StackClient):
    """These cover one project, or on a connection all of them."""

    @translate_errors
    def prune(self, *, yes: bool = False) -> Pruned:
        """List the files that no kept version, run or rollback needs, and with `yes` remove them for good."""
        services = self._session.open()
        with self._session.progress.status(
            "Removing what nothing needs" if yes else "Finding what nothing needs"
        ):
            found = pipeline.prune(services, self._scope, remove=yes)
        return Pruned.from_record(found, removed=yes)

    @translate_errors
    def destroy(self, *, yes: bool = False) -> Destroyed:
        """List the jobs, endpoints, alarms and captures, and with `yes` remove them. Other data stays."""
        services = self._session.open()
        projects = teardown.owners(services, self._scope)
        doomed = [resource for name in projects for resource in teardown.removable(services, name)]
        if yes:
            with self._session.progress.status("Removing"):
                for name in projects:
                    teardown.destroy(services, name)
        kept = [resource for name in projects for resource in teardown.remaining(services, name)]
        return Destroyed(removed=yes, resources=doomed, remaining=kept)
