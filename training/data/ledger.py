"""Opening a project's split ledger, and rebuilding one that has been deleted or damaged."""

import base64
from collections import defaultdict
from contextlib import suppress

import numpy as np
from pydantic import ValidationError

from nestling.analysis.splits.ledger import IMAGE, MEMBER, Ledger, group_key
from nestling.core.dataset.rows import Row
from nestling.core.dataset.splits import SPLITS
from nestling.core.errors import InputError, NotFoundError
from nestling.core.runs.run import Plan, RememberedRun
from nestling.core.storage.formats import DamagedError
from nestling.core.storage.layout import ProjectKeys, RunKeys
from nestling.core.storage.names import is_run
from training.context import JobContext

_UNREADABLE = (NotFoundError, DamagedError, ValidationError)


def ledger_key(job: JobContext) -> str:
    return ProjectKeys(job.plan.project).ledger_of(job.plan.split_round)


def open_ledger(job: JobContext, stored: bytes | None) -> tuple[Ledger, list[str]]:
    """The ledger, and warnings if it had to be restored or rebuilt, in which case the caller stores it."""
    if stored is not None:
        with suppress(DamagedError):
            return Ledger.from_bytes(stored), []
    key = ledger_key(job)
    earlier, past = _last_readable(job, key), _PastSplits(job)
    ledger = past.added_to(earlier or Ledger.empty())
    lead = f"The split ledger, {job.bucket.uri(key)}, was missing or damaged."
    if earlier:
        return ledger, [f"{lead} It was restored from the bucket's earlier versions, so no image has moved."]
    if not past.lost:
        warning = f"{lead} It was rebuilt from the project's runs, whose {len(ledger):,} images stay put."
        return ledger, [warning] if len(ledger) else []
    gap = (
        f"{lead} The bucket has no sound version of it, and the datasets of {len(past.lost):,} earlier runs, "
        f"such as {past.lost[0]}, are gone too, so their test images could now be trained on."
    )
    if not job.plan.force:
        raise InputError(f"{gap} Restore the ledger and retry, or accept that: `nestling run --force`.")
    return ledger, [f"{gap} As the run was forced, any image that no other run has was split afresh."]


def _last_readable(job: JobContext, key: str) -> Ledger | None:
    for version in job.bucket.versions_of(key):
        with suppress(*_UNREADABLE):
            return Ledger.from_bytes(job.bucket.open(key, VersionId=version["VersionId"]).read())
    return None


class _PastSplits:
    """The split and the groups of each image in the datasets of the runs that share this ledger."""

    def __init__(self, job: JobContext) -> None:
        self._job = job
        self._splits: dict[str, int] = {}
        self._groups: dict[str, set[int]] = defaultdict(set)
        self.lost: list[str] = []
        """The runs that made a dataset which can no longer be read."""
        for run in filter(self._shares_ledger, sorted(self._runs())):
            try:
                self._read(RunKeys(run))
            except _UNREADABLE:
                self.lost.append(run)

    def added_to(self, ledger: Ledger) -> Ledger:
        known = {sha256.hex() for sha256 in ledger.images["sha256"].tolist()}
        places = {sha256: place for place, sha256 in enumerate(sorted(self._splits.keys() - known))}
        if not places:
            return ledger
        # One that has left the cache keeps a blank fingerprint, so only its near duplicates go unnoticed.
        images = np.zeros(len(places), IMAGE)
        images["sha256"] = [bytes.fromhex(sha256) for sha256 in places]
        images["split"] = [self._splits[sha256] for sha256 in places]
        for image in self._job.cache.about(places).images():
            if (place := places.get(image.sha256)) is not None:
                images["fingerprint"][place] = np.frombuffer(base64.b64decode(image.fingerprint), np.uint8)
        members = [
            (len(ledger) + place, group)
            for sha256, place in places.items()
            for group in sorted(self._groups.get(sha256, ()))
        ]
        return Ledger(
            np.concatenate([ledger.images, images]),
            np.concatenate([ledger.members, np.array(members, MEMBER)]),
        )

    def _runs(self) -> set[str]:
        """A run that reached a verdict is named outside its folder, so it is missed if that has gone."""
        bucket, project = self._job.bucket, self._job.plan.project
        keys = ProjectKeys(project)
        runs = {
            r for r in bucket.folders(keys.runs) if is_run(r, project) and bucket.head(RunKeys(r).summary)
        }
        for key in bucket.keys(keys.results):
            with suppress(*_UNREADABLE):
                runs.add(bucket.read(key, RememberedRun).run)
        return {run for run in runs if not bucket.head(RunKeys(run).origin)}  # Promoted ones split nothing.

    def _shares_ledger(self, run: str) -> bool:
        """Once a project has been split afresh, the splits of the runs before that must stay forgotten."""
        if ours := self._job.plan.split_round:
            with suppress(*_UNREADABLE):
                return self._job.bucket.read(RunKeys(run).plan, Plan).split_round == ours
        return not ours

    def _read(self, keys: RunKeys) -> None:
        bucket, groups = self._job.bucket, {}
        with suppress(*_UNREADABLE):
            groups = {row.uri: row.group for row in bucket.read_lines(keys.rows, Row) if row.group}
        for number, split in enumerate(SPLITS):
            for row in bucket.read_splits(keys.run, split):
                # Where runs disagree, an image that any of them trained on must never be tested on.
                self._splits[row.sha256] = min(number, self._splits.get(row.sha256, number))
                if group := groups.get(row.uri):
                    self._groups[row.sha256].add(group_key(group))
