import pytest

from nestling.serving.inference import model_fn
from tests.serving.models import write_model


@pytest.fixture
def model_dir(tmp_path):
    return write_model(tmp_path / "model")


@pytest.fixture
def served(model_dir, monkeypatch):
    monkeypatch.setenv("NESTLING_VERSION", "7")
    return model_fn(str(model_dir))
