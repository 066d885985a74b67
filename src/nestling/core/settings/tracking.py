"""The `tracking` section."""

import re
from typing import Literal, Self

from pydantic import Field, model_validator

from nestling.core.settings.sections import InstanceType, Job, Section

_PASSWORD = re.compile(r"://[^/@]*:[^/@]*@")
_HAS_SCHEME = re.compile(r"[a-z][a-z0-9+]*://|arn:|databricks$")


class TrackingJob(Job):
    instance_type: InstanceType = Field("ml.m5.large", description="The SageMaker instance type.")
    max_minutes: int = Field(30, ge=1, le=7200, description="The job is stopped after this long.")


class Tracking(Section):
    enabled: bool = Field(True, description="Whether runs are logged to MLflow, where there is a server.")
    uri: str = Field(
        "", description="A tracking URI, a SageMaker MLflow ARN, or databricks. Empty: the stack's own."
    )
    databricks_host: str = Field("", description="The workspace's URL, when uri is databricks.")
    token_secret: str = Field("", description="The Secrets Manager secret, <stack>/..., that holds a token.")
    experiment: str = Field("", max_length=500, description="The experiment's name. Empty: the project's.")
    run_name: str = Field("", max_length=250, description="The MLflow run's name. Empty: the run's id.")
    run_id: str = Field(
        "", pattern=r"^[A-Za-z0-9_-]{0,256}$", description="An existing MLflow run to log into."
    )
    nested: bool = Field(False, description="Log into a new child of run_id, rather than into that run.")
    tags: dict[str, str] = Field({}, description="Tags for the MLflow run.")
    log_model: bool = Field(True, description="Whether MLflow gets a copy of the model.")
    checkpoints: Literal["none", "best", "all"] = Field("none", description="Which checkpoints MLflow gets.")
    checkpoint_every: int = Field(
        1, ge=1, description="With all, the epochs from one checkpoint to the next."
    )
    live_after_seconds: float = Field(
        20,
        ge=0,
        description="A training job that lasts longer logs as it goes. Others are logged afterwards.",
    )
    job: TrackingJob = TrackingJob()

    # A rule of the section, not of the field, whose message would repeat the password.
    @model_validator(mode="after")
    def _name_a_server(self) -> Self:
        if _PASSWORD.search(self.uri):
            raise ValueError(
                "uri holds a password, and settings are stored and logged. Put a token in Secrets Manager, "
                "and name it in token_secret"
            )
        if self.uri and not _HAS_SCHEME.match(self.uri):
            raise ValueError("uri must be like https://host, sqlite:////path/mlflow.db, an ARN or databricks")
        if self.uri == "databricks" and not (self.databricks_host and self.token_secret):
            raise ValueError("a uri of databricks needs databricks_host and token_secret")
        return self

    def server(self, stack_uri: str) -> str:
        """The tracking URI, or "" for no tracking."""
        return (self.uri or stack_uri) if self.enabled else ""
