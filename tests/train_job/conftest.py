import pytest

from tests.train_job.tiny import TinyJob, write_channels


@pytest.fixture(scope="session")
def channels(tmp_path_factory):
    """Neither count divides into batches, or between hosts."""
    return write_channels(tmp_path_factory.mktemp("channels"), {"train": 91, "validation": 61})


@pytest.fixture(scope="session")
def healthy(channels, tmp_path_factory):
    """One host's uninterrupted fine-tuning."""
    job = TinyJob(channels, tmp_path_factory.mktemp("healthy"), diagnostics={"profile_steps": 2})
    with pytest.MonkeyPatch.context() as monkeypatch:
        return job.run(monkeypatch)
