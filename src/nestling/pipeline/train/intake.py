"""Making an upload's run, exactly once, and giving it executions."""

from nestling.core.errors import NotFoundError
from nestling.core.runs.run import Run, Upload
from nestling.core.storage import names
from nestling.core.storage.manifest_keys import manifest_project
from nestling.pipeline.services import Services


def find_upload(services: Services, key: str, version_id: str) -> Upload:
    project, head = manifest_project(key), services.bucket.head(key, VersionId=version_id)
    if not (project and head):
        raise NotFoundError(f"There is no manifest {services.bucket.uri(key)} of version {version_id}.")
    bucket = services.bucket.name
    return Upload(project=project, bucket=bucket, key=key, version_id=version_id, time=head["LastModified"])


def on_object(services: Services, key: str, version_id: str) -> Run:
    """Start a manifest's run without waiting for its event."""
    return start(services, find_upload(services, key, version_id))


def start(services: Services, upload: Upload) -> Run:
    run = services.runs.create(Run.of(upload))
    if run.status == "running":
        execute(services, run)
    return run


def execute(services: Services, run: Run) -> None:
    services.train_machine.start(execution_name(run), {"run": run.id, "execution": run.execution})


def execution_name(run: Run) -> str:
    return names.execution(run.id, run.execution)
