import pytest

from nestling.client.arguments import mlflow_overrides
from nestling.core.errors import InputError
from nestling.core.settings import resolve


@pytest.fixture
def dotenv(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / ".env"


def test_the_shell_wins_over_the_file_and_no_secret_is_copied(dotenv):
    dotenv.write_text(
        "MLFLOW_EXPERIMENT_NAME=file\nexport MLFLOW_RUN_ID=abc123\nMLFLOW_NESTED_RUN=TRUE\n"
        """MLFLOW_TAGS='{"team": "vision", "try": 2}'\nMLFLOW_TRACKING_TOKEN=sesame\n"""
    )
    layer = mlflow_overrides({"MLFLOW_EXPERIMENT_NAME": "shell", "MLFLOW_TRACKING_URI": "https://host/"})
    tracking = resolve(layer).tracking
    assert (tracking.uri, tracking.experiment, tracking.run_id) == ("https://host/", "shell", "abc123")
    assert (tracking.nested, tracking.tags) == (True, {"team": "vision", "try": "2"})
    assert "sesame" not in str(layer)


def test_with_no_variables_nothing_is_overridden(dotenv):
    dotenv.mkdir()  # A common name for a virtual environment.
    assert mlflow_overrides({"MLFLOW_TRACKING_URI": ""}) == {}


def test_another_programs_file_does_not_stop_a_run(dotenv):
    dotenv.write_bytes("GREETING=grüß\nMLFLOW_EXPERIMENT_NAME=birds".encode("latin-1"))
    assert mlflow_overrides({}) == {"tracking": {"experiment": "birds"}}


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        ("sqlite:///mlflow.db", "sqlite:///{}/mlflow.db"),
        ("sqlite:////data/mlflow.db", "sqlite:////data/mlflow.db"),
        ("./mlruns", "file://{}/mlruns"),
        ("file:mlruns", "file://{}/mlruns"),
    ],
)
def test_paths_are_made_absolute(dotenv, given, stored):
    assert mlflow_overrides({"MLFLOW_TRACKING_URI": given})["tracking"]["uri"] == stored.format(dotenv.parent)


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"MLFLOW_TAGS": "team=vision"}, "JSON object"),
        ({"MLFLOW_TAGS": "[1]"}, "JSON object"),
        ({"MLFLOW_NESTED_RUN": "perhaps"}, "tracking.nested"),
        ({"MLFLOW_RUN_ID": "../1"}, "tracking.run_id"),
        ({"MLFLOW_TRACKING_URI": "databricks"}, "databricks_host"),
        ({"MLFLOW_TRACKING_URI": "https://me:sesame@host"}, "holds a password"),
    ],
)
def test_bad_values_are_refused_without_repeating_a_password(dotenv, variables, words):
    with pytest.raises(InputError, match=words) as refusal:
        resolve(mlflow_overrides(variables))
    assert "sesame" not in str(refusal.value)
