"""What a run's dataset has gained, lost and relabelled since the run before it."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from nestling.core.dataset.rows import Changes, Row
from nestling.core.errors import NotFoundError
from nestling.core.runs.run import Run
from nestling.core.storage.formats import DamagedError
from nestling.core.storage.layout import RunKeys
from nestling.pipeline.dataset import identity, manifests
from nestling.pipeline.services import Services


def planned_runs(services: Services, project: str) -> Iterator[Run]:
    """The runs that read the project's dataset, newest first. One that only judges a model again did not."""
    for run in services.runs.newest_first(project):
        if run.step("plan").status == "done" and not manifests.model_of(services, run.manifest):
            yield run


def changes_since_last_run(services: Services, run: Run, rows: list[Row]) -> Changes:
    """Counts images by their bytes. A run that failed or was cancelled gave no model, and is passed over."""
    hashes = identity.known_hashes(services, run.project)
    now = _labels(rows, hashes)
    for last in planned_runs(services, run.project):
        if last.id != run.id and last.order <= run.order and last.status not in ("failed", "cancelled"):
            with suppress(NotFoundError, DamagedError):
                before = _labels(services.bucket.read_lines(RunKeys(last.id).rows, Row), hashes)
                added = sum(image not in before for image in now)
                return Changes(
                    since=last.id,
                    added=added,
                    removed=len(before) - (len(now) - added),
                    relabelled=sum(before.get(image, label) != label for image, label in now.items()),
                )
    return Changes(added=len(now))


def _labels(rows: Iterable[Row], hashes: Mapping[str, str]) -> dict[str, str]:
    """By image. Copies that disagree give all their labels, so that settling them counts as a change."""
    labels: dict[str, str] = {}
    for row in rows:
        image = hashes.get(row.etag, row.etag)
        if (other := labels.setdefault(image, row.label)) != row.label:
            labels[image] = "\n".join(sorted({*other.split("\n"), row.label}))
    return labels
