"""The faults that lie in wait. A schedule sets each, and it fires on a later call, event or job."""

from contextlib import suppress

from botocore.exceptions import ClientError

from tests.simulation.aws.session import refusal
from tests.simulation.programs import CLASSES

# How many chances to fire each fault may let pass, so that it lands anywhere in the work that follows.
PATIENCE = {
    "kill a handler before a write": 25,
    "kill a handler after a write": 25,
    "stall a handler": 25,
    "repeat a write": 25,
    "throttle calls": 120,
    "lose a job's host": 12,
    "lack capacity": 4,
    "break a job": 5,
    "train a useless model": 1,
    "fail a rollout": 2,
    "ship a model that answers wrongly": 2,
    "drop an event": 2,
    "repeat an event": 2,
    "delay an event": 2,
}
_HANDLERS = ("function", "command")
_EVENT_SECONDS = 0.2


class Faults:
    def __init__(self, world):
        self._world, self._scheduler = world, world.scheduler
        self._set: dict[str, list[int]] = {}
        self._throttled = 0
        self._broken = set()

    def set(self, name, pick):
        self._set.setdefault(name, []).append(pick % PATIENCE[name])

    def clear(self):
        self._set, self._throttled = {}, 0

    def fires(self, name):
        waiting = self._set.get(name)
        if not waiting:
            return False
        self._set[name] = [left - 1 for left in waiting if left]
        if fired := 0 in waiting:
            self._world.count(name)
        return fired

    def breaks(self, name):
        """For a fault that a run or a release cannot be expected to outlive."""
        if fired := self.fires(name):
            self._world.harm()
        return fired

    def around_call(self, is_write, perform):
        kind = self._scheduler.current.kind
        if kind == "job" and is_write and self.fires("lose a job's host"):
            self._scheduler.die()
        if kind in (*_HANDLERS, "execution"):
            self._throttle()
        if not (is_write and kind in _HANDLERS):
            return perform()
        if self.fires("stall a handler"):
            self._scheduler.sleep(self._scheduler.chance.choice((1, 5, 25)))
        if self.fires("kill a handler before a write"):
            self._scheduler.die()
        if self.fires("repeat a write"):
            # Its answer is lost on the way back, so botocore sends it again.
            with suppress(ClientError):
                perform()
            self._scheduler.call()
        answer = perform()
        if self.fires("kill a handler after a write"):
            self._scheduler.die()
        return answer

    def deliveries(self):
        """The delay of each copy of an event."""
        if self.fires("drop an event"):
            return []
        late = self._scheduler.chance.choice((2, 10, 40, 600))
        first = late if self.fires("delay an event") else _EVENT_SECONDS
        return [first, first, late] if self.fires("repeat an event") else [first]

    def before_creating_job(self):
        if self.fires("lack capacity"):
            quota = (
                "is 2 Instances, with current utilization of 2 Instances and a request delta of 1 Instances."
            )
            raise refusal("ResourceLimitExceeded", f"The account-level service limit {quota}")

    def before_job(self, job):
        """A broken job fails again at every attempt, until a person has been told and `mend`s it."""
        work = job.name.rpartition("-")[0]
        if work in self._broken or self.fires("break a job"):
            self._broken.add(work)
            self._world.harm()
            raise SystemExit(f"It choked on an image of {CLASSES[0]!r}.")

    def mend(self):
        self._broken.clear()

    def _throttle(self):
        """These are the refusals that outlast botocore's own retries."""
        if self.fires("throttle calls"):
            self._throttled = self._scheduler.chance.choice((1, 1, 2, 3, 7))
        if self._throttled:
            self._throttled -= 1
            self._world.setback()
            raise refusal("ThrottlingException", "Rate exceeded")
