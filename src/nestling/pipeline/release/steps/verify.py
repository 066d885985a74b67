"""Verify: in the serving image, choose between the compiled model and the original, and pack what ships."""

from nestling.core.errors import NestlingError
from nestling.core.runs.steps import ADVANCE, Failure, Move
from nestling.pipeline.jobs.driver import JobFailedError, JobStep, drive
from nestling.pipeline.jobs.verify import VerifyJob
from nestling.pipeline.release.context import Releasing


def take(work: Releasing, caught: Failure | None) -> Move:
    release, step = work.release, work.release.step("verify")
    if step.settled:
        return ADVANCE
    job = _job(work)
    try:
        outcome = drive(work.services, step, JobStep("processing", work.owner, job.request, "Verify"), caught)
    except JobFailedError as failure:
        if not release.compiled:
            raise
        # A compiled library can crash the whole job, which says nothing against the original.
        release.note(f"The compiled model could not be verified, so the original ships. {failure}")
        release.compiled = None
        return take(work, None)
    if isinstance(outcome, Move):
        return work.save(outcome)
    release.verification, release.artifact = job.result(work.services.bucket)
    release.etag = work.etag(release.artifact)
    if release.compiled and not release.verification.compiled:
        release.note(release.verification.reason)
    step.end()
    return work.save(ADVANCE)


def _job(work: Releasing) -> VerifyJob:
    release = work.release
    assert release.settings
    original = work.run.model if work.run else None
    if not original:
        raise NestlingError(
            f"Its run, {release.run}, has been deleted. Make a new version with `nestling run`."
        )
    inputs = {"original": original, "known": work.services.bucket.uri(work.keys.known)}
    compiled = {"compiled": release.compiled} if release.compiled else {}
    return VerifyJob(work.requests, release.settings, work.prefix, inputs | compiled)
