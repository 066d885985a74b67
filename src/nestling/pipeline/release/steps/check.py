"""Check: ask the endpoint about known images. If it answers wrongly, it is put back."""

from nestling.core.errors import NestlingError
from nestling.core.failures import Failure
from nestling.core.steps import Move
from nestling.pipeline.release import ending
from nestling.pipeline.release.context import Releasing
from nestling.pipeline.release.known_images import check_known_images


def take(work: Releasing, caught: Failure | None) -> Move:
    work.release.step("check").begin()
    if not work.history.is_approved(work.release.version):
        raise NestlingError("It lost its approval while it was being deployed.")
    check_known_images(work)
    work.release.step("check").end()
    return ending.settle(work, "live")
