"""Splitting a project afresh, after a preview of what that costs."""

from nestling.client.session import ProjectClient, translate_errors
from nestling.core.results import Result
from nestling.pipeline.dataset import resplits


class Resplit(Result):
    done: bool
    """Whether this call forgot the splits."""
    has_splits: bool
    """False if no run has split the images since the project began, or was last split afresh."""
    images: int
    """How many the newest dataset has. Any of them may move."""
    versions: list[int]
    """Those that may have trained on the next run's test images."""
    costs: list[str]


class ResplitMethods(ProjectClient):
    """Splitting a project afresh."""

    @translate_errors
    def resplit(self, *, yes: bool = False) -> Resplit:
        """Say what new splits would cost, and with `yes` make the next run draw them. It starts no run."""
        services = self._session.open()
        if not resplits.has_splits(services.bucket, services.projects.require(self.name)):
            return Resplit(done=False, has_splits=False, images=0, versions=[], costs=[])
        sizes = (sum(run.splits.values()) for run in services.runs.newest_first(self.name))
        images = next(filter(None, sizes), 0)
        versions = sorted(version.number for version in services.registry.versions(self.name))
        costs = [
            f"Any of the {images:,} images may move to another split, and this cannot be undone.",
            "The next run trains again. It reuses the cached pixels and embeddings.",
        ]
        if versions:
            costs += [
                f"The figures of the versions so far ({', '.join(map(str, versions))}) are from the old test "
                "split, and cannot be set beside later ones. Whichever is live goes on serving.",
                "A candidate is compared with such a version only on test images whose objects that version "
                "never trained on, which may be few. If there are none, a person must approve it.",
            ]
        if yes:
            resplits.resplit(services.bucket, self.name, services.caller())
        return Resplit(done=yes, has_splits=True, images=images, versions=versions, costs=costs)
