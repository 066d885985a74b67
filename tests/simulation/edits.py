"""People's edits, and the promise that none that was acknowledged is lost."""

import gzip
import json
from dataclasses import dataclass
from datetime import datetime

from nestling.core.storage.layout import ProjectKeys
from nestling.pipeline.dataset import corrections, edit_log, submit
from nestling.pipeline.dataset.corrections import Correction, NamedImage
from nestling.pipeline.review.evidence import Evidence
from tests.simulation.acts import PROJECTS, SETTINGS, act, runs
from tests.simulation.programs import CLASSES

UNDO = "undo"


@dataclass
class Attempt:
    project: str
    uri: str
    label: str | None
    """None for a drop, or UNDO."""
    by: str
    began: datetime
    ended: datetime | None = None
    acknowledged: bool = False


def _attempt(world, project, pick, label, work):
    """Every upload has the two photos that people edit, and always gives them the same labels."""
    uri = world.services.bucket.uri(f"photos/{CLASSES[pick % 2]}-0.png")
    world.edits.append(
        made := Attempt(project, uri, label, f"person {len(world.edits)}", world.scheduler.now())
    )
    try:
        work(made)
        made.acknowledged = True
    finally:
        made.ended = world.scheduler.now()


def _label(pick):
    return (*CLASSES[:2], None)[pick // 2 % 3]


def _projects(world):
    return sorted({run.rpartition("-")[0] for run in world.uploads})


@act("correct an image", 3, _projects)
def correct(world, project, pick):
    def work(made):
        image = NamedImage(made.uri, world.s3.head_object("", made.uri.split("/", 3)[3])["ETag"].strip('"'))
        corrections.correct_images(world.services, project, [image], made.label and [made.label], made.by)

    _attempt(world, project, pick, _label(pick), work)


@act("correct from two tabs at once", 2, runs("registered", "declined"))
def correct_twice(world, run, pick):
    def work(made):
        asked = Correction(uri=made.uri, label=made.label, drop=made.label is None)
        corrections.correct(world.services, Evidence(world.services, run), [asked], made.by)

    project = run.rpartition("-")[0]
    world.scheduler.spawn("command", "another tab", lambda: _attempt(world, project, pick + 1, None, work))
    _attempt(world, project, pick, _label(pick), work)


@act("undo an edit", 1, lambda world: sorted({made.project for made in world.edits}))
def undo(world, project, pick):
    _attempt(
        world,
        project,
        pick,
        UNDO,
        lambda made: corrections.undo(world.services, project, [NamedImage(made.uri)]),
    )


@act("upload no source", 1.5, _projects)
def run_as_it_stands(world, project, pick):
    submit.upload_rerun(world.services.bucket, project, SETTINGS)


@act("delete the edits", 0.5, lambda world: [p for p in PROJECTS if world.s3.read(ProjectKeys(p).edits)])
def delete_edits(world, project, pick):
    world.call("s3", "delete_object", Bucket=world.services.bucket.name, Key=ProjectKeys(project).edits)


def lost_edits(world):
    """Evidence of each acknowledged edit that is not stored, or that a later run did not use."""
    for project in {made.project for made in world.edits}:
        stored = [edit.by for edit in edit_log.load(world.services, project).edits]
        for uri in {made.uri for made in world.edits if made.project == project}:
            own = [made for made in world.edits if (made.project, made.uri) == (project, uri)]
            gone = [m for m in own if m.acknowledged and m.label != UNDO and m.by not in stored]
            if len(gone) > sum(made.label == UNDO for made in own):
                yield f"the project no longer has {gone}."
            yield from _unused(world, project, own)


def _unused(world, project, attempts):
    """Each run is held to an edit that ended before its upload, if nothing else can have come after that."""
    for run, uploaded, planned, table in world.planned:
        *earlier, last = [made for made in attempts if made.began <= planned] or [None]
        if not (last and last.acknowledged and last.label != UNDO and last.ended < uploaded):
            continue
        if run.rpartition("-")[0] == project and all(m.ended and m.ended < last.began for m in earlier):
            rows = map(json.loads, gzip.decompress(table).splitlines()[1:])
            if (used := {row["uri"]: row["label"] for row in rows}.get(last.uri)) != last.label:
                yield f"{run} has {used!r} after {last}."


def undo_all(world, project):
    edit_log.update(world.services, project, lambda log: log.remove(log.edits))
    for made in world.edits:
        made.acknowledged &= made.project != project
