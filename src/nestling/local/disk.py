"""Keeping enough of the disk back to record why work failed, and to delete things, once it is full."""

import errno
import os
import shutil
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from nestling.local.home import write_atomically

RESERVE_BYTES = 16 << 20


class DiskReserve:
    """It counts as full from when the reserve is given up until there is ample room to take it again."""

    def __init__(self, reserve: Path, free: Callable[[], int] | None = None) -> None:
        self._reserve = reserve
        self._free = free or (lambda: shutil.disk_usage(reserve.parent).free)
        self._lock = threading.Lock()

    def adjust(self) -> None:
        with self._lock:
            free = self._free()
            if free < RESERVE_BYTES // 2:
                self._reserve.unlink(missing_ok=True)
            elif free > 2 * RESERVE_BYTES and not self._reserve.exists():
                with suppress(OSError):
                    # Some file systems would store zeros in no space.
                    write_atomically(self._reserve, os.urandom(RESERVE_BYTES))

    def require_room(self) -> None:
        self.adjust()
        if not self._reserve.exists():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
