"""Commands that list and decide on versions."""

from typing import Annotated

import typer

from nestling.cli.connect import connect
from nestling.cli.options import Json, Project, StackName, VersionNumber, Wait
from nestling.cli.output import Output, bullets, percent, status, table
from nestling.core.tasks.words import measure_of

Comment = Annotated[str, typer.Option("--comment", "-m", help="Why. It is kept with the decision.")]


def versions(project: Project, stack: StackName = None, as_json: Json = False) -> None:
    out = Output(as_json)
    opened = connect(stack, out).project(project)
    found = opened.versions()
    warning = opened.endpoint().warning if found and not as_json else None
    rows = (
        (v.version, status(v.approval), status("live") if v.live else "", percent(v.accuracy), v.run)
        for v in found
    )
    listing = table(["version", "approval", "live", measure_of(v.task for v in found), "run"], rows)
    held = (f"Version {v.version}: {why}" for v in found if v.approval == "pending" for why in v.held)
    shown = listing if found else f"Project {project} has no versions yet."
    out.result(found.to_list(), shown, *bullets(held), *filter(None, [warning]))


def approve(
    number: VersionNumber,
    project: Project,
    comment: Comment = "",
    wait: Wait = True,
    stack: StackName = None,
    as_json: Json = False,
) -> None:
    """Approving an older version returns the endpoint to it."""
    out = Output(as_json)
    rollout = connect(stack, out).project(project).approve(number, comment=comment, wait=wait)
    out.conclude(rollout, *rollout.summary)


def reject(
    number: VersionNumber,
    project: Project,
    comment: Comment = "",
    wait: Wait = True,
    stack: StackName = None,
    as_json: Json = False,
) -> None:
    out = Output(as_json)
    rollout = connect(stack, out).project(project).reject(number, comment=comment, wait=wait)
    out.conclude(rollout, *rollout.summary)


def releases(project: Project, stack: StackName = None, as_json: Json = False) -> None:
    out = Output(as_json)
    history = connect(stack, out).project(project).releases()
    events = [
        (d.time, d.version, d.approval, " ".join(filter(None, [f"By {d.by}." if d.by else "", d.comment])))
        for d in history.decisions
    ] + [(r.started, r.version, r.status, " ".join([r.headline, *r.reasons])) for r in history.releases]
    rows = ((f"{t.astimezone():%Y-%m-%d %H:%M}", v, status(s), words) for t, v, s, words in sorted(events))
    listing = table(["time", "version", "event", ""], rows)
    out.result(history.to_dict(), listing if events else "No decisions yet.")
