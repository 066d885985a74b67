"""What an upload's overrides may change, by where they lie. Each is planned by the real function."""

import hashlib

import pytest

from nestling.client.arguments import with_mlflow_variables
from nestling.core.errors import InputError
from nestling.core.runs.run import MODEL_METADATA, OVERRIDES_METADATA
from nestling.core.settings import Settings, flatten
from nestling.core.settings.permissions import FOR_UPLOADERS
from nestling.pipeline.train import control
from nestling.pipeline.train.records import plan_of
from tests.permissions.owners import as_owner, plan
from tests.pipeline.uploads import act, planned

AUTOMATIC = {"approval": "automatic"}
SERVER = {"uri": "https://mlflow.example.test", "token_secret": "nestling/mlflow"}


def as_uploader(services, toml):
    services.bucket.put("overrides/birds/mine.toml", toml.encode())
    return planned(services, Metadata={OVERRIDES_METADATA: "overrides/birds/mine.toml"})


def is_refused(run):
    return run.status == "failed" and "Only an owner" in run.reasons[0] and not any(s.jobs for s in run.steps)


@pytest.mark.parametrize(
    "toml",
    [
        "approval = 'automatic'",
        "gate.min_accuracy = 0.1",
        "decision.costs.jay.wren = 0",
        "release.max_drift = 1",
        "split.test = 0.01",
        "training = {entry_point = 'a.py', source_dir = 's3://b/a.tar.gz'}",
        "training.debugger.image = 'mine'",
        "training.instance_type = 'ml.p4d.24xlarge'",
        "processing.instances = 100",
        "tuning.trials = 50",
        "tracking.uri = 'https://elsewhere.example.test'",
        "model.weights = 's3://b/weights/'",
    ],
)
def test_an_uploader_cannot_override_what_is_the_owners(services, toml):
    assert is_refused(as_uploader(services, toml))


def test_an_uploader_chooses_the_recipe_and_what_it_repeats_is_not_carried(services):
    services.projects.change_settings("birds", AUTOMATIC)
    run = as_uploader(services, "approval = 'automatic'\ntraining.seed = 3\ntracking.enabled = false")
    assert plan_of(services, run).overrides == {"training": {"seed": 3}, "tracking": {"enabled": False}}


def test_an_uploader_cannot_turn_tracking_on(services):
    services.projects.change_settings("birds", {"tracking": {"enabled": False}})
    assert is_refused(as_uploader(services, "tracking.enabled = true"))


def test_a_retry_ignores_overrides_that_were_swapped_meanwhile(services):
    run = as_uploader(services, "training.seed = 3")
    services.bucket.put("overrides/birds/mine.toml", b"release.min_agreement = 0")
    control.cancel(services, run.id)
    act(control.retry(services, run.id), "plan")
    assert plan_of(services, run).overrides == {"training": {"seed": 3}}


def test_an_owners_overrides_count_for_that_one_upload(services):
    upload, bucket = as_owner(services, AUTOMATIC, "fotos é"), services.bucket
    body, metadata = bucket.get(upload.key), bucket.head(upload.key)["Metadata"]
    copies = [
        (upload.key, body),
        (upload.key, body + b"\n"),
        ("manifests/birds/copy.manifest", body),
    ]
    for key, data in copies:
        assert is_refused(plan(services, key, bucket.put(key, data, Metadata=metadata)))
    assert plan_of(services, plan(services, upload.key, upload.version_id)).settings.approval == "automatic"


def test_an_owner_can_upload_overrides_by_hand_as_the_manual_says(services):
    body = services.bucket.get(as_owner(services, {}).key)
    name, digest = hashlib.sha256(b"mine.manifest").hexdigest(), hashlib.sha256(body).hexdigest()
    services.bucket.put(place := f"projects/birds/overrides/{name}/{digest}-1.toml", b"gate.min_recall = 0.5")
    key = "manifests/birds/mine.manifest"
    run = plan(services, key, services.bucket.put(key, body, Metadata={OVERRIDES_METADATA: place}))
    assert plan_of(services, run).settings.gate.min_recall == 0.5


@pytest.mark.parametrize("model", ["birds-0123456789", "promotions/birds/0123/"])
def test_an_uploader_cannot_name_a_trained_model(services, model):
    assert is_refused(planned(services, Metadata={MODEL_METADATA: model}))


def test_every_name_on_the_uploaders_list_is_a_setting():
    keys = [f"{key}." for key in (*flatten(Settings().model_dump()), "tracking.tags")]
    unknown = {name for name in FOR_UPLOADERS if not any(key.startswith(f"{name}.") for key in keys)}
    assert unknown == {"training.hyperparameters.l2"}


def test_a_token_goes_only_to_the_server_that_it_was_set_with(services, monkeypatch, tmp_path):
    projects, other = services.projects, "https://stray.example.test"
    projects.change_settings("birds", {"tracking": SERVER})

    def token(**tracking):
        return projects.run_settings(
            "birds", with_mlflow_variables({"tracking": tracking})
        ).tracking.token_secret

    monkeypatch.chdir(tmp_path)
    assert token() == token(uri=SERVER["uri"]) == "nestling/mlflow"
    assert token(uri=other) == ""
    assert token(uri=other, token_secret="nestling/other") == "nestling/other"
    (tmp_path / ".env").write_text(f"MLFLOW_TRACKING_URI={other}")
    assert token() == ""
    with pytest.raises(InputError, match="would send"):
        token(token_secret="nestling/mlflow")
    assert projects.change_settings("birds", {"tracking": {"uri": other}}).tracking.token_secret == ""


def test_a_databricks_token_stays_with_its_workspace(services):
    own = {"uri": "databricks", "databricks_host": "https://a.example.test", "token_secret": "nestling/a"}
    services.projects.change_settings("birds", {"tracking": own})
    with pytest.raises(InputError, match="needs databricks_host and token_secret"):
        services.projects.run_settings("birds", {"tracking": {"databricks_host": "https://b.example.test"}})
