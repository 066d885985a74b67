"""What comes before each step of a release: that it is still wanted, and that it has its settings."""

from nestling.core.history import Release
from nestling.core.steps import Move
from nestling.pipeline.release.context import Releasing
from nestling.pipeline.settings_checks import check_endpoint


def supersede_if_unwanted(work: Releasing) -> Move | None:
    """Once it has a config it may have reached the endpoint, and then it goes on to its end."""
    release = work.release
    if release.config is not None or work.history.wanted() == release.version:
        return None
    for step in release.steps:
        if step.awaiting_job:
            work.services.jobs.stop(step.jobs[-1])
    release.note("A later decision took its place before it reached the endpoint.")
    return work.finish("superseded")


def begun(work: Releasing) -> Releasing:
    release, projects = work.release, work.services.projects
    if release.settings is not None:
        return work
    release.settings = projects.settings(work.project, work.plan.overrides).release
    release.endpoint = projects.settings(work.project).endpoint
    check_endpoint(work.services, release.endpoint)
    if shipped := _already_shipped(work):
        release.settings, release.artifact = shipped.settings, shipped.artifact
        release.verification = shipped.verification
        release.step("compile").end(cached=True)
        release.step("verify").end(cached=True)
    elif release.settings.target == "none":
        release.step("compile").end("skipped")
    return work


def _already_shipped(work: Releasing) -> Release | None:
    """A version goes back as it was last live, unless it was approved again under other settings."""
    release = work.release
    earlier = (
        r for r in reversed(work.history.releases) if r.version == release.version and r.status == "live"
    )
    last = next(earlier, None)
    approved_again = last and work.history.standing()[release.version].time > last.started
    return None if last and approved_again and last.settings != release.settings else last
