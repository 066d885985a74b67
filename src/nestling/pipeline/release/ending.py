"""The ways in which a release ends."""

from botocore.exceptions import ClientError

from nestling.core.history import ReleaseStatus
from nestling.core.runs.steps import Move
from nestling.pipeline.release import housekeeping
from nestling.pipeline.release.context import Releasing


def fail(work: Releasing, reason: str) -> Move:
    """End the release, first taking its config off the endpoint if it may have got there."""
    release = work.release
    release.note(reason)
    if release.config is None or release.undoing:
        return work.finish("failed")
    release.close_steps("failed")
    release.step("deploy").reset()
    release.undoing, release.sent = True, False
    return work.save(Move(next="Deploy"))


def settle(work: Releasing, status: ReleaseStatus) -> Move:
    """End a release that has left the endpoint as it should stay."""
    if status != "live" and not work.history.approves(work.release):
        status = "superseded"
    serving = work.release if status == "live" else work.previous
    try:
        housekeeping.settle(work.services, work.project, serving)
    except ClientError as error:
        # The endpoint is as it should be, and an old alarm that lingers is no reason to disturb it.
        work.release.note(f"Scaling and alarms could not be brought up to date. {error}")
    return work.finish(status)
