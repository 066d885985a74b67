"""Time, and whose turn it is. Every process is a greenlet, so a seed decides how their calls interleave."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from greenlet import greenlet

CALL_SECONDS = 0.01
_EPOCH = datetime(2026, 3, 2, 9, tzinfo=UTC)
# Short turns find races between two calls, and long ones let one process overtake another.
_TURNS = (1, 1, 2, 3, 8, 30)


class Killed(BaseException):
    """Unwinds a process that has died. No `except Exception` sees it, and no later call of its arrives."""


@dataclass(eq=False)
class Process:
    kind: str
    """A `function`, a person's `command`, a `job`, an `execution`, or `aws` itself."""
    name: str
    body: greenlet | None = None
    wakes: float = 0
    awaits: Callable[[], object] | None = None
    dead: bool = False
    ended: bool = False
    result: object = None
    error: BaseException | None = None


class Scheduler:
    def __init__(self, on_error):
        self.seconds = 0.0
        self.chance = random.Random(0)
        self.processes: list[Process] = []
        self.current: Process | None = None
        self._on_error = on_error
        self._calls_left = 0

    def now(self):
        return _EPOCH + timedelta(milliseconds=round(self.seconds * 1000))

    def spawn(self, kind, name, work, after=0.0):
        process = Process(kind, name, wakes=self.seconds + after)

        def live():
            try:
                process.result = None if process.dead else work()
            except (Exception, SystemExit, Killed) as error:
                process.error = error
                self._on_error(error)
            process.ended = True
            self.processes.remove(process)

        process.body = greenlet(live, self.current.body.parent if self.current else None)
        self.processes.append(process)
        return process

    def complete(self, kind, name, work):
        """Spawn a process, and wait for its end."""
        process = self.spawn(kind, name, work)
        self.wait_until(lambda: process.ended)
        return process

    def call(self):
        """Comes before each call to AWS, which takes time, and may let others go first."""
        self.seconds += CALL_SECONDS
        self._calls_left -= 1
        if self._calls_left <= 0 or self.current.dead:
            self._give_way()

    def sleep(self, seconds):
        self.current.wakes = self.seconds + seconds
        self._give_way()

    def wait_until(self, condition):
        self.current.awaits = condition
        self._give_way()

    def die(self):
        self.current.dead = True
        raise Killed

    def run(self, seconds, until=lambda: False):
        """Let this much time pass, unless `until` comes true first. Returns whether it did."""
        end = self.seconds + seconds
        while not until():
            if self.seconds >= end:
                return False
            unblocked = [p for p in self.processes if not p.awaits or p.dead or p.awaits()]
            if ready := [p for p in unblocked if p.wakes <= self.seconds or p.dead]:
                self._give_turn(self.chance.choice(ready))
            else:
                self.seconds = min([end, *(process.wakes for process in unblocked)])
        return True

    def close(self):
        while self.processes:
            self.processes[0].dead = True
            self._give_turn(self.processes[0])

    def _give_turn(self, process):
        self.current, self._calls_left, process.awaits = process, self.chance.choice(_TURNS), None
        process.body.switch()
        self.current = None

    def _give_way(self):
        process = self.current
        if not process.dead:
            process.body.parent.switch()
        if process.dead:
            raise Killed
