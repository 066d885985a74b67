"""The SIGTERM with which SageMaker gives notice of a stop, or of losing a spot instance."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from nestling.core.errors import NestlingError


class StoppedError(NestlingError):
    """The job was given notice, and has saved what it could."""


@dataclass
class Notice:
    given: bool = False


@contextmanager
def heeding_notice() -> Iterator[Notice]:
    """Within the block, SIGTERM only marks the notice, so that the work can end where it chooses."""
    notice = Notice()

    def mark(*_: object) -> None:
        notice.given = True

    before = signal.signal(signal.SIGTERM, mark)
    try:
        yield notice
    finally:
        signal.signal(signal.SIGTERM, before)
    if notice.given:
        raise StoppedError("The job was told to stop.")
