import pytest

from nestling.core.errors import InputError
from nestling.core.settings import parse_toml
from tests.permissions.owners import as_owner, plan

LOCKS = ["approval", "gate", "labels", "training.hyperparameters", "release.max_drift"]


def planned_with(services, overrides):
    """As an owner, whom locks bind too."""
    upload = as_owner(services, parse_toml(overrides.encode(), "overrides"))
    return plan(services, upload.key, upload.version_id)


@pytest.fixture
def locked(services):
    own = {"locked": LOCKS, "gate": {"min_recall": 0.5}, "labels": {"attribute": "label"}}
    services.projects.change_settings("birds", own)
    return services


@pytest.mark.parametrize(
    ("overrides", "named"),
    [
        ("approval = 'automatic'", "approval"),
        ("gate.min_accuracy = 0.1", "gate.min_accuracy"),
        ("training.hyperparameters.l2 = 0.1", "training.hyperparameters.l2"),
        ("labels.rename.jay = 'crow'", "labels.rename.jay"),
        ("release.max_probability_change = 1", "release.max_probability_change"),
        ("locked = []\napproval = 'automatic'", "approval, locked"),
    ],
)
def test_an_upload_that_overrides_a_locked_setting_fails_before_any_job(locked, overrides, named):
    run = planned_with(locked, overrides)
    assert (run.status, run.step("plan").status) == ("failed", "failed")
    assert f"does not let a run override {named}." in run.reasons[0]


def test_a_run_may_repeat_a_locked_value_and_override_the_rest(locked):
    overrides = "gate.min_recall = 0.5\ntraining.seed = 3\nlabels.attribute = ''"
    assert planned_with(locked, overrides).status == "running"


@pytest.mark.parametrize(
    ("name", "message"),
    [("aproval", "The nearest is approval"), ("labels.group", "belongs to each manifest")],
)
def test_a_lock_that_would_hold_nothing_is_refused(services, name, message):
    with pytest.raises(InputError, match=message):
        services.projects.change_settings("birds", {"locked": [name]})
