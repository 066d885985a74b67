import hashlib

import pytest

from nestling.analysis.splits.assign import Item
from nestling.analysis.splits.duplicates import SIZE


@pytest.fixture(scope="session")
def item():
    """An image known by name. Those that show the same `picture` are near duplicates."""

    def item(name, label="cat", *, picture=None, **fields):
        fingerprint = hashlib.shake_128(str(name if picture is None else picture).encode()).digest(SIZE)
        return Item(hashlib.sha256(str(name).encode()).hexdigest(), label, fingerprint, **fields)

    return item
