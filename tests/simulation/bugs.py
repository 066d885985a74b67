"""Bugs that nestling once had, to put back. A simulation that passed with them would prove nothing."""

from contextlib import contextmanager

import pytest

from nestling.analysis.splits.ledger import Ledger
from nestling.aws.bucket import Bucket
from nestling.core.history import History, VersionRecord
from nestling.core.runs.steps import Failure


def _know_versions_by_number(patch):
    """A group that is made again gives out its numbers again, and the history takes them for the old ones."""
    patch.setattr(History, "bind_records", lambda history, versions: None)
    patch.setattr(History, "forget", lambda history, number: None)
    patch.setattr(VersionRecord, "contradicts", lambda record, version: False)


def _classify_by_words(patch):
    """A failure that quotes the class "Throttle body" is waited out as if it were throttling."""
    is_queue = Failure.is_queue.fget
    patch.setattr(
        Failure, "is_queue", property(lambda failure: is_queue(failure) or "Throttl" in str(failure))
    )


def _overlook_a_lost_ledger(patch):
    """Splits are drawn afresh, as if the project were new."""

    def open_ledger(job, stored):
        return Ledger.from_bytes(stored) if stored else Ledger.empty(), []

    patch.setattr("training.data.splitting.open_ledger", open_ledger)


def _overwrite_other_writers(patch):
    """Edits are stored without a condition, so of two people who save at once, one undoes the other."""
    swap = Bucket.swap

    def overwrite(bucket, key, change):
        return bucket.put(key, change(bucket.get(key))) if "/edits." in key else swap(bucket, key, change)

    patch.setattr(Bucket, "swap", overwrite)


def _keep_no_hashes(patch):
    """An erasure removes the images, and the next upload brings them back."""
    patch.setattr("nestling.pipeline.erasure.erase._Eraser._remember", lambda eraser: None)


BUGS = {
    "no-hashes": _keep_no_hashes,
    "second-tab": _overwrite_other_writers,
    "by-number": _know_versions_by_number,
    "by-words": _classify_by_words,
    "lost-ledger": _overlook_a_lost_ledger,
}


@contextmanager
def put_back(bug):
    with pytest.MonkeyPatch.context() as patch:
        if bug:
            BUGS[bug](patch)
        yield
