"""A schedule: drawn from a seed, played, settled, checked and, if it breaks a promise, shrunk."""

import random
from functools import cache
from typing import NamedTuple

from tests.simulation import acts, edits, losses, promises  # noqa: F401  (Importing `losses` adds its acts.)
from tests.simulation.acts import ACTS
from tests.simulation.bugs import put_back
from tests.simulation.faults import PATIENCE
from tests.simulation.promises import NO_CRASH, NOT_STUCK, BrokenPromise, require
from tests.simulation.seams import pointed_at
from tests.simulation.world import World

_FAULT_WEIGHT = 2
# An upload costs more than all the other steps together, and two are enough for runs to race.
_MOST_UPLOADS = 2
# A run takes about ten seconds, and a release seven. Most steps therefore land inside other work.
_PAUSES = (0, 0.05, 0.3, 1, 2, 3, 5, 8, 12, 20, 400)
_HOUR, _SWEEP_SECONDS = 3600, 300
_ROUNDS = 6


class Step(NamedTuple):
    name: str
    """Of an act or a fault."""
    pick: int = 0
    """Chooses its target, and seeds the turns that follow, so dropping a step leaves the others alike."""
    pause: float = 60


_AUTOMATIC = Step("upload, to be approved automatically", 2)
# A schedule's first step names where it starts. Each of these is played once, and then copied.
OPENINGS = {
    "start with an empty stack": [],
    "start with version 1 live": [_AUTOMATIC],
    "start with 2 live and 3 pending": [_AUTOMATIC, Step(_AUTOMATIC.name, 1), Step("upload", 2)],
}


def draw(seed):
    """Each schedule leaves some kinds of step out, so that the others come often enough to meet."""
    chance = random.Random(seed)
    weights = {name: act.weight for name, act in ACTS.items()} | dict.fromkeys(PATIENCE, _FAULT_WEIGHT)
    names = [name for name in sorted(weights) if chance.random() < 0.6]
    (opening,) = chance.choices(list(OPENINGS), (1, 3, 6))
    drawn = chance.choices(names, [weights[name] for name in names], k=chance.randint(7, 15))
    if len(OPENINGS[opening]) < 2:
        drawn.insert(0, chance.choice(["upload", _AUTOMATIC.name]))
    surplus = [place for place, name in enumerate(drawn) if name.startswith("upload")][_MOST_UPLOADS:]
    steps = [Step(opening, 0, 0)]
    for name in (name for place, name in enumerate(drawn) if place not in surplus):
        pause = 0 if name in PATIENCE else round(chance.choice(_PAUSES) * chance.uniform(0.7, 1.3), 2)
        steps.append(Step(name, chance.randrange(10_000), pause))
    return steps


class Outcome(NamedTuple):
    broken: BrokenPromise | None
    counts: dict[str, int]
    trace: list[str]


def play(steps, bug=None):
    """`bug` names one of `BUGS`, to put back for the while."""
    with pointed_at(_opened(steps[0].name).copy()) as world, put_back(bug):
        try:
            for step in steps[1:]:
                _take(world, step)
            _settle(world)
            promises.check(world)
            if world.harms or world.prunes or world.erased:
                _goes_on(world)
        except BrokenPromise as error:
            broken = error
        else:
            broken = None
        if world.crashes:
            broken = BrokenPromise(NO_CRASH, world.crashes[0])
        return Outcome(broken, world.counts.copy(), list(world.trace))


def shrink(steps, promise, bug=None):
    """Drop steps, in ever smaller groups, for as long as the same promise still breaks."""
    size = max(len(steps) // 2, 1)
    while size:
        before = len(steps)
        for start in reversed(range(1, len(steps), size)):
            fewer = steps[:start] + steps[start + size :]
            if (broken := play(fewer, bug).broken) and broken.promise == promise:
                steps = fewer
        if size > 1 or len(steps) == before:
            size //= 2
    return steps


def explain(seed, broken, bug=None):
    steps = shrink(draw(seed), broken.promise, bug)
    listing = "".join(f"    Step{tuple(step)!r},\n" for step in steps)
    options = f"--trace {seed}" + (f" --bug {bug}" if bug else "")
    return (
        f"Seed {seed} breaks a promise. {play(steps, bug).broken}\nIt shrinks to:\n{listing}"
        f"To see every write: make simulate ARGS='{options}'"
    )


@cache
def _opened(name):
    with pointed_at(World()) as world:
        for step in OPENINGS[name]:
            _take(world, step)
            _drain(world)
        assert not world.crashes, world.crashes[0]
        assert len(world.registry.ever) == len(OPENINGS[name]), "\n".join(world.trace)
    return world


def _take(world, step):
    scheduler = world.scheduler
    scheduler.chance.seed(step.pick)
    random.seed(f"{step} {scheduler.seconds}")
    if step.name in PATIENCE:
        world.faults.set(step.name, step.pick)
    elif target := _await_target(world, step):
        world.count(step.name, target)
        scheduler.spawn("command", step.name, lambda: ACTS[step.name].perform(world, target, step.pick))
    else:
        return
    scheduler.run(step.pause)


def _await_target(world, step):
    """Nobody can approve before there is a version, so a step waits a little for something to act on."""
    for _ in range(15):
        if targets := ACTS[step.name].targets(world):
            return targets[step.pick % len(targets)]
        if world.scheduler.run(1, until=lambda: not world.scheduler.processes):
            break
    return None


def _drain(world):
    """Let work end. Some waits for the sweep, which the stack runs every five minutes."""
    scheduler = world.scheduler
    for _ in range(_HOUR // _SWEEP_SECONDS):
        if scheduler.run(_SWEEP_SECONDS, until=lambda: not scheduler.processes):
            return
        going = [process.name for process in scheduler.processes]
        world.events.send("sweep", {})
    raise BrokenPromise(NOT_STUCK, f"after an hour, {going} still went on.")


def _settle(world):
    """Faults cease, and the sweep comes round until it finds nothing to do."""
    _drain(world)
    world.faults.clear()
    for _ in range(_ROUNDS):
        before = world.changes
        world.scheduler.run(_HOUR)
        sweep = world.scheduler.spawn("aws", "schedule", lambda: world.events.invoke("sweep", {}))
        _drain(world)
        if world.changes == before:
            require(not sweep.result.error, NOT_STUCK, f"the sweep keeps failing: {sweep.result.error}")
            return
    raise BrokenPromise(NOT_STUCK, f"the sweep still made changes in its round {_ROUNDS}.")


def _goes_on(world):
    """Whatever befell the project, a new upload becomes a version, which is served once it is approved."""

    def do(work):
        process = world.scheduler.spawn("command", "afterwards", work)
        _drain(world)
        require(not process.error, NOT_STUCK, f"the project is blocked: {process.error!r}")
        return process.result

    project = acts.PROJECTS[0]
    world.note("AFTERWARDS")
    world.faults.mend()
    do(lambda: edits.undo_all(world, project))  # They may have left a class too few images.
    upload = do(lambda: acts.upload(world, project, 1, {"split": {"seed": 2}}))
    run = world.services.runs.get(upload.run_id)
    require(run.status == "registered", NOT_STUCK, f"the project is blocked: {run.id}: {run.reasons}")
    package = world.registry.ever[-1]
    do(lambda: acts.approve(world, package, 0))
    if world.services.projects.history(project).stopped:
        do(lambda: acts.start(world, project, 0))
    release = world.services.projects.history(project).releases[-1]
    require(release.status == "live", NOT_STUCK, f"the project is blocked: {release.reasons}")
    promises.check(world)
