import os

import pytest

from nestling.local import control
from tests.local.stack import Stack


@pytest.fixture(scope="package")
def stack(tmp_path_factory):
    home = tmp_path_factory.mktemp("shared home")
    os.environ["A_SECRET_OF_THE_USER"] = "hidden"
    try:
        yield Stack(home)
    finally:
        del os.environ["A_SECRET_OF_THE_USER"]
        control.down(home)


@pytest.fixture
def sagemaker(stack):
    return stack["sagemaker"]


@pytest.fixture
def s3(stack):
    return stack["s3"]
