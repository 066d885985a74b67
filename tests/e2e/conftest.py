import os
from pathlib import Path

import pytest

from tests.e2e.laptop import FAST, Laptop
from tests.e2e.shapes import write_shapes


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """`make test` takes one run from upload to endpoint, and leaves the rest of this folder to CI."""
    for item in items:
        is_here = item.path.parent == Path(__file__).parent
        if is_here and item.path.name != "test_main_job.py" and not item.get_closest_marker("long"):
            item.add_marker(pytest.mark.ci)


@pytest.fixture(scope="session")
def laptop(tmp_path_factory):
    """One stack for the whole session. Each test keeps to projects of its own."""
    kept = os.environ.get("KEEP_TEST_HOME")  # To look around in the stack afterwards.
    stack = Laptop(kept or tmp_path_factory.mktemp("home"))
    stack("up")
    yield stack
    if not kept:
        stack("down")


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """Sixty images in three class folders."""
    return write_shapes(tmp_path_factory.mktemp("shapes"))


@pytest.fixture(scope="session")
def trained(laptop, shapes):
    """The run behind version 1 of project `shapes`."""
    return laptop("run", shapes, "--project", "shapes", *FAST)


@pytest.fixture(scope="session")
def live(laptop, trained):
    """What approving that version answered. Tests leave it live."""
    return laptop("approve", trained["version"], "--project", "shapes")
