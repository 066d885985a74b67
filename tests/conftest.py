import os
from pathlib import Path

import pytest

# No test may reach AWS, a metadata address or a telemetry service, whatever the developer's shell holds.
for name in [name for name in os.environ if name.startswith(("AWS_", "MLFLOW_", "NESTLING_HOME"))]:
    del os.environ[name]
os.environ.update(
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    AWS_EC2_METADATA_DISABLED="true",
    MLFLOW_DISABLE_TELEMETRY="true",
    NO_GCE_CHECK="true",
    ORT_DISABLE_TELEMETRY="1",
    SAM_CLI_TELEMETRY="0",
    HF_HUB_DISABLE_TELEMETRY="1",
    TF_CPP_MIN_LOG_LEVEL="2",
)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _unless_skipped_under_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _unless_skipped_under_ci((yield))


def _unless_skipped_under_ci(report):
    """A developer may lack a browser or the public data. Under CI, that would hide untested code."""
    if os.environ.get("CI") == "true" and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"Under CI no test may skip. {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session")
def shared_data():
    """Other people's photos and label files, which are kept beside the checkout and never in it."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip(f"needs the public test data in {folder}")
    return folder
