"""The migration that turns the corrections, queue labels and kept labels of f19e972 and 0391d0b into edits.

Those releases wrote a manifest for each batch of corrections or queue labels, and recorded no person. A
manifest whose runs can no longer be read is not migrated, and stays an ordinary manifest.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from pydantic import BaseModel, Field

from nestling.core.dataset.edits import Edit, EditKind, EditLog
from nestling.core.dataset.renames import renamed
from nestling.core.dataset.rows import Row
from nestling.core.errors import NotFoundError
from nestling.core.runs.run import Plan, Run
from nestling.core.storage.documents import Document
from nestling.core.storage.formats import DamagedError
from nestling.core.storage.layout import ProjectKeys, RunKeys
from nestling.core.storage.names import is_run
from nestling.pipeline.dataset.identity import cached_hashes
from nestling.pipeline.services import Services

_WRITTEN = re.compile(r"\d{8}T\d{6}-(corrections-to-(?P<run>.+)|suggestions-[0-9a-f]{8})\.manifest")
_BY = "an earlier nestling"


class KeptLabel(BaseModel):
    label: str
    time: datetime


class KeptLabels(Document):
    """`kept-labels.json`: the doubted labels that a person looked at and kept."""

    images: dict[str, KeptLabel] = Field(default_factory=dict)
    """By URI."""


def released_edits(services: Services, project: str) -> EditLog:
    runs, log = list(services.runs.newest_first(project)), EditLog()
    edits = list(_kept(services, project, runs))
    standing = set(services.bucket.keys(ProjectKeys(project).manifests))
    for run in reversed(runs):
        written = _WRITTEN.fullmatch(run.manifest.name)
        if written and run.status != "cancelled" and run.manifest.key in standing:
            with suppress(NotFoundError, DamagedError):
                if not written["run"]:
                    edits += _queue_labels(services, run)
                elif is_run(written["run"], project):
                    edits += _corrections(services, run, written["run"])
                else:
                    continue
                log.migrated.append(run.manifest.key)
    # A manifest's time is in whole seconds, and a Keep within that second came before the manifest.
    log.add(sorted(edits, key=lambda edit: edit.time.replace(microsecond=0)))
    return log


def _corrections(services: Services, run: Run, source: str) -> list[Edit]:
    """What the run's manifest says otherwise than the manifest of the `source` run, which was reviewed."""
    keys, plan = RunKeys(source), services.bucket.read(RunKeys(run.id).plan, Plan)
    shown, before, after = (_rows(services, key) for key in (keys.rows, keys.labels, RunKeys(run.id).labels))
    dropped = {*(before.keys() - after.keys()), *plan.overrides.get("dataset", {}).get("drop", [])}
    edits = [_edit("drop", row, run.manifest.time) for uri, row in shown.items() if uri in dropped]
    for uri, row in after.items():
        old = before.get(uri)
        if uri in shown and (not old or (old.labels, old.confirmed) != (row.labels, row.confirmed)):
            labels = row.renamed(lambda name: renamed(name, plan.settings.labels.rename)).labels
            edits.append(replace(_edit("label", shown[uri], run.manifest.time), labels=labels))
    return _hashed(services, run, edits)


def _queue_labels(services: Services, run: Run) -> list[Edit]:
    keys = RunKeys(run.id)
    saved = _rows(services, keys.labels)
    edits = [
        replace(_edit("label", row, run.manifest.time), was=(), adds=True, split=row.split)
        for row in services.bucket.read_lines(keys.rows, Row)
        if row.uri in saved
    ]
    return _hashed(services, run, edits)


def _kept(services: Services, project: str, runs: list[Run]) -> Iterator[Edit]:
    """A kept label names only a URI, so its bytes are those that a run had under that URI and label."""
    kept = (services.bucket.find(ProjectKeys(project).kept_labels, KeptLabels) or KeptLabels()).images
    for run in runs:
        edits = []
        with suppress(NotFoundError, DamagedError):
            for row in services.bucket.read_lines(RunKeys(run.id).rows, Row) if kept else ():
                if (one := kept.get(row.uri)) and one.label == row.label and run.created <= one.time:
                    edits.append(_edit("confirm", row, kept.pop(row.uri).time))
        yield from _hashed(services, run, edits)


def _rows(services: Services, key: str) -> dict[str, Row]:
    return {row.uri: row for row in services.bucket.read_lines(key, Row)}


def _edit(kind: EditKind, row: Row, time: datetime) -> Edit:
    labels = () if kind == "drop" else row.labels
    return Edit(
        kind=kind, uri=row.uri, etags=(row.etag,), labels=labels, was=(row.labels,), by=_BY, time=time
    )


def _hashed(services: Services, run: Run, edits: list[Edit]) -> list[Edit]:
    rows = [Row(edit.uri, "", 0, manifest="", etag=edit.etags[0]) for edit in edits]
    hashes = cached_hashes(services, run, rows)
    return [replace(edit, sha256=hashes.get(edit.etags[0], "")) for edit in edits]
