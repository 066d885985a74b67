import pytest

from tests.tuning.account import Account


@pytest.fixture
def account():
    return Account()
