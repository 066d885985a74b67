"""Starting the execution for an uploaded object, with as few imports as a cold start allows.

The execution is named by the upload, so a repeated event starts nothing. Plan then makes the run's record.
"""

from typing import Any

from nestling.aws.clients import Clients, unless_missing
from nestling.aws.executions import Executions
from nestling.core.errors import InputError
from nestling.core.storage import names
from nestling.core.storage.names import manifest_project


def trigger(clients: Clients, machine_arn: str, bucket: str, key: str, version_id: str | None) -> str | None:
    """The run's id, or None if there is no such manifest."""
    if key.startswith(names.MANIFESTS) and key.lower().endswith(".parquet"):
        raise InputError(f"The stack cannot read Parquet. Give s3://{bucket}/{key} to `nestling run`.")
    if project := manifest_project(key):
        with unless_missing():
            version: dict[str, Any] = {"VersionId": version_id} if version_id else {}
            version_id = clients["s3"].head_object(Bucket=bucket, Key=key, **version).get("VersionId", "null")
            run = names.run_id(project, bucket, key, str(version_id))
            payload = {"run": run, "execution": 1, "key": key, "version_id": version_id}
            Executions(clients, machine_arn).start(names.execution(run, 1), payload)
            return run
    return None
