"""Check: ask the endpoint itself about known images, as its trial was asked. If it fails, it is put back."""

from nestling.core.errors import NestlingError
from nestling.core.runs.steps import Failure, Move
from nestling.pipeline.release import ending
from nestling.pipeline.release.context import Releasing
from nestling.pipeline.release.known_images import check_known_images, read_known


def take(work: Releasing, caught: Failure | None) -> Move:
    work.release.step("check").begin()
    if not work.history.approves(work.release):
        raise NestlingError("It lost its approval while it was being deployed.")
    if known := read_known(work):
        check_known_images(work, known, work.services.endpoints)
    work.release.step("check").end()
    return ending.settle(work, "live")
