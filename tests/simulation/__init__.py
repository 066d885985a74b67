"""Deterministic simulation: the real handlers, state machines and jobs against AWS in memory.

A schedule is a seeded sequence of up to 16 steps: things that people do, through nestling or directly in AWS,
and faults such as lost events, killed handlers and failed hosts. The clock is faked too. After the last step
the faults stop, the sweep runs until it changes nothing, and `promises.py` checks that:

- an upload makes one run and at most one version;
- the endpoint serves the version that was last approved and not rejected, and never one that answers wrongly;
- no test image is trained on, no acknowledged edit is lost, and no erased image is used again;
- nothing is stuck without saying so, and work fails only for a cause.

    make simulate                              # seeds 0 to 999
    make simulate ARGS='--trace 41'            # every write of one schedule, shrunk if it fails
    make simulate ARGS='--bug lost-ledger'     # put a known bug back, and search for it

Keep a mended failure's shrunk schedule in `test_simulation.py`, since a seed gives another schedule once a
kind of step is added.

The fakes know nothing of IAM, paging, stale listings or request schemas, which the laptop runtime's tests
cover. Images are 8 pixels wide and single-label, and tuning, MLflow and batches are not played. An operation
that the fakes lack fails by name: add it in `aws/`.
"""
