"""Threads of the operating system, also under gevent, which turns the standard library's into greenlets.

SageMaker's scikit-learn image serves with gevent, and greenlets would take turns on one core.
"""

import sys
import threading
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import Any, cast


def _under_gevent() -> bool:
    monkey = sys.modules.get("gevent.monkey")
    return bool(monkey and monkey.is_module_patched("threading"))


def pool(size: int) -> Executor:
    """Under gevent, only the thread that made it may give it work."""
    if _under_gevent():
        from gevent import threadpool

        return cast(Executor, threadpool.ThreadPoolExecutor(size))
    return ThreadPoolExecutor(size)


def lock() -> AbstractContextManager[Any]:
    """For the threads of a pool to share."""
    if _under_gevent():
        return cast(threading.Lock, sys.modules["gevent.monkey"].get_original("_thread", "allocate_lock")())
    return threading.Lock()
