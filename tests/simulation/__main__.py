"""`make simulate` plays a thousand schedules, and prints what happened in them."""

import argparse
import gc
import sys
import time
from collections import Counter

import tests.conftest  # noqa: F401  (It keeps every client away from AWS, and turns telemetry off.)
from tests.simulation.acts import ACTS
from tests.simulation.bugs import BUGS
from tests.simulation.faults import PATIENCE
from tests.simulation.schedules import draw, explain, play, shrink


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--schedules", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, metavar="SEED")
    parser.add_argument("--trace", type=int, metavar="SEED", help="print one schedule's writes, once shrunk")
    parser.add_argument("--bug", choices=BUGS, help="put a bug back, and stop at the first failure")
    options = parser.parse_args()
    gc.freeze()  # Or every collection walks all that was imported.
    gc.set_threshold(50_000)
    if options.trace is not None:
        return trace(options.trace, options.bug)
    return play_all(range(options.first, options.first + options.schedules), options.bug)


def trace(seed, bug):
    steps = draw(seed)
    if broken := play(steps, bug).broken:
        steps = shrink(steps, broken.promise, bug)
    outcome = play(steps, bug)
    print(*outcome.trace, *steps, outcome.broken or "Every promise was kept.", sep="\n")
    return bool(outcome.broken)


def play_all(seeds, bug):
    counts, failures = Counter(), {}
    for played, seed in enumerate(seeds):
        if played and played % 50 == 0:
            print(f"{played:,} played, in {time.process_time():.0f} s", flush=True)
        outcome = play(draw(seed), bug)
        counts += outcome.counts
        if outcome.broken:
            failures[seed] = outcome.broken
            print(f"Seed {seed}: {outcome.broken}", flush=True)
            if bug:
                break
    else:
        _print_counts(counts)
        kept = f"{len(seeds) - len(failures):,} of {len(seeds):,} schedules kept every promise"
        print(f"{kept}, in {time.process_time():.0f} s of processor time.", flush=True)
    if failures:
        print(explain(*next(iter(failures.items())), bug))
    return bool(failures)


def _print_counts(counts):
    for names in (list(ACTS), list(PATIENCE), sorted(counts.keys() - ACTS.keys() - PATIENCE.keys())):
        print(*(f"{counts[name]:10,}  {name}" for name in names), "", sep="\n")


if __name__ == "__main__":
    sys.exit(main())
