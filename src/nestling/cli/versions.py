"""Commands that list and decide on versions."""

from typing import Annotated

import typer

from nestling.cli.connect import connect
from nestling.cli.following import follow_releases
from nestling.cli.options import Json, Project, StackName, VersionNumber, Wait
from nestling.cli.output import Output, bullets, percent, status, table
from nestling.core import names
from nestling.core.history import Approval, History, Release
from nestling.pipeline.release import decisions
from nestling.pipeline.release.housekeeping import live_release
from nestling.pipeline.services import Services
from nestling.pipeline.views import View, release_view, version_views

Comment = Annotated[str, typer.Option("--comment", "-m", help="Why. It is kept with the decision.")]


def versions(project: Project, stack: StackName = None, as_json: Json = False) -> None:
    out = Output(as_json)
    views = version_views(connect(stack, out), names.check_project(project))
    rows = (
        (
            v["version"],
            status(v["approval"]),
            status("live") if v["live"] else "",
            percent(v["accuracy"]),
            v["run"],
        )
        for v in views
    )
    listing = table(["version", "approval", "live", "accuracy", "run"], rows)
    out.result(views, listing if views else f"Project {project} has no versions yet.")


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
    report(out, *decide(connect(stack, out), project, number, "approved", comment, wait, out))


def reject(
    number: VersionNumber,
    project: Project,
    comment: Comment = "",
    wait: Wait = True,
    stack: StackName = None,
    as_json: Json = False,
) -> None:
    out = Output(as_json)
    report(out, *decide(connect(stack, out), project, number, "rejected", comment, wait, out))


def releases(project: Project, stack: StackName = None, as_json: Json = False) -> None:
    out = Output(as_json)
    services = connect(stack, out)
    history = services.projects.history(services.projects.require(project))
    events = [
        (d.time, d.version, d.approval, " ".join(filter(None, [f"By {d.by}." if d.by else "", d.comment])))
        for d in history.timeline()
    ] + [(r.started, r.version, r.status, " ".join([r.headline, *r.reasons])) for r in history.releases]
    rows = ((f"{t.astimezone():%Y-%m-%d %H:%M}", v, status(s), words) for t, v, s, words in sorted(events))
    document = {
        "releases": [release_view(release) for release in history.releases],
        "decisions": [
            decision.model_dump(mode="json", exclude={"source"}) for decision in history.timeline()
        ],
    }
    out.result(document, table(["time", "version", "event", ""], rows) if events else "No decisions yet.")


def decide(
    services: Services, project: str, number: int, approval: Approval, comment: str, wait: bool, out: Output
) -> tuple[View, list[str]]:
    since = ended_releases(services, services.projects.require(project))
    decisions.decide(services, project, number, approval, by=services.caller(), comment=comment)
    out.note(f"Version {number} is {approval}.")
    return settle(services, project, since, wait, out)


def ended_releases(services: Services, project: str) -> int:
    return sum(release.status != "running" for release in services.projects.history(project).releases)


def settle(services: Services, project: str, since: int, wait: bool, out: Output) -> tuple[View, list[str]]:
    """Follow the releases after the first `since`, and say where the endpoint stands."""
    history = follow_releases(services, project, since, out) if wait else services.projects.history(project)
    live, made = live_release(services, project, history), history.releases[since:]
    lines = release_lines(history, project, made)
    if live and live not in made and not history.stranded:
        lines.append(live.headline)
    document = {
        "live": live and live.version,
        "endpoint": services.endpoints.name(project),
        "compiler": live and live.compiler,
        "reasons": [line.removeprefix("- ") for line in lines],
        "releases": [release_view(release) for release in made],
    }
    return document, lines


def release_lines(history: History, project: str, made: list[Release]) -> list[str]:
    lines = [line for release in made for line in (release.headline, *bullets(release.reasons))]
    if history.stopped:
        lines.append(
            f"The endpoint is stopped, and stays so until `nestling endpoint --start --project {project}`."
        )
    if history.live and history.stranded:
        lines.append(decisions.stranded_message(history.live.version, project))
    return lines


def report(out: Output, document: View, lines: list[str]) -> None:
    out.result(document, *lines)
    raise typer.Exit(any(release["status"] in ("failed", "rolled back") for release in document["releases"]))
