"""What comes before each step of a release: that it is still wanted, and has its settings and files."""

from nestling.core.errors import NestlingError
from nestling.core.history import Release
from nestling.core.runs.steps import Move
from nestling.core.storage.layout import S3Uri
from nestling.pipeline.jobs import code
from nestling.pipeline.release.context import Releasing
from nestling.pipeline.train.settings_checks import check_endpoint


def supersede_if_unwanted(work: Releasing) -> Move | None:
    """Once it has a config it may have reached the endpoint, and then it goes on to its end."""
    release = work.release
    if release.config is not None or (work.history.wanted() == release.version and not release.deleted):
        return None
    for step in release.steps:
        if step.awaiting_job:
            work.services.jobs.stop(step.jobs[-1])
    if release.deleted:
        release.note("It was deleted from the registry before it reached the endpoint.")
    else:
        release.note("A later decision took its place before it reached the endpoint.")
    return work.finish("superseded")


def begun(work: Releasing) -> Releasing:
    release, projects = work.release, work.services.projects
    if release.settings is not None:
        return work
    if work.run:
        work.run.require_unpruned()
    release.settings = projects.settings(work.project, work.plan.overrides if work.plan else {}).release
    own = projects.settings(work.project)
    release.endpoint, release.capture = own.endpoint, own.monitor.percent
    check_endpoint(work.services, release.endpoint)
    lacking = _lacking(work)
    if shipped := _already_shipped(work, can_build=not lacking):
        release.settings, release.verification = shipped.settings, shipped.verification
        release.artifact, release.etag = shipped.artifact, work.etag(shipped.artifact)
        release.step("compile").end(cached=True)
        release.step("verify").end(cached=True)
    elif lacking:
        raise NestlingError(
            f"It cannot be built without {lacking}, which has been deleted or damaged. Restore that from the "
            "bucket's earlier versions and approve the version again, or make a new one with `nestling run`."
        )
    elif release.settings.target == "none":
        release.step("compile").end("skipped")
    code.restore(work.services.bucket, work.code)
    return work


def _lacking(work: Releasing) -> str | None:
    """Something of its run's that Verify would need."""
    bucket, keys = work.services.bucket, work.keys
    if not (work.run and work.run.model):
        return bucket.uri(keys.prefix)
    needed = (S3Uri.parse(work.run.model).key, keys.known)
    return next((bucket.uri(key) for key in needed if not bucket.head(key)), None)


def _already_shipped(work: Releasing, can_build: bool) -> Release | None:
    """A version goes back as it was last live, unless it was approved again under other settings."""
    release, earlier = work.release, work.history.releases_of(work.release.version)
    last = next((each for each in reversed(earlier) if each.status == "live"), None)
    # An older nestling could hand a deleted version's artifact to the next holder of its number.
    if not last or last.artifact in {each.artifact for each in work.history.releases if each.deleted}:
        return None
    etag = work.etag(last.artifact)
    if etag is None or last.etag not in (None, etag):
        release.note(
            f"{last.artifact} has been deleted or changed since it was live, so it is not used again."
        )
        return None
    failed_since = any(
        each.number > last.number and each.status in ("failed", "rolled back") for each in earlier
    )
    # With no ETag on record, a failure is the only sign that it has been changed.
    suspect = last.etag is None and failed_since
    approved_again = work.history.standing()[release.version].time > last.started
    return None if can_build and (suspect or (approved_again and last.settings != release.settings)) else last
