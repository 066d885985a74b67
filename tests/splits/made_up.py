"""Rows for the splitter, with no image behind them."""

import hashlib
from dataclasses import replace

from nestling.analysis.splits.assignment import assign
from nestling.analysis.splits.constraints import HashedExample
from nestling.analysis.splits.duplicates import SIZE
from nestling.analysis.splits.ledger import Ledger
from nestling.core.dataset.examples import Example
from nestling.core.settings.schema import SplitSettings
from nestling.core.tasks.split_rules import SPLIT_RULES


def row(name, label="cat", *, picture=None, **fields):
    """An image known by name. Those that show the same `picture` are near duplicates."""
    fingerprint = hashlib.shake_128(str(name if picture is None else picture).encode()).digest(SIZE)
    sha256 = hashlib.sha256(str(name).encode()).hexdigest()
    return HashedExample(Example(str(name), label, 1, **fields), sha256, fingerprint)


def tagged(name, tags):
    plain = row(name)
    return plain._replace(example=plain.example.with_tags(tags))


def edited(hashed, **fields):
    return hashed._replace(example=replace(hashed.example, **fields))


def run(rows, after=None, edges=(), task="single-label", **settings):
    """Splits the rows of a project's first run, or of the run `after` an earlier assignment."""
    ledger = Ledger.from_bytes(after.ledger.to_bytes()) if after else Ledger.empty()
    return assign(rows, ledger, SplitSettings(**settings), SPLIT_RULES[task], edges)
