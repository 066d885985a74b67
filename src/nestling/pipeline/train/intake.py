"""Starting the run for an upload, exactly once."""

from nestling.core.errors import InputError
from nestling.core.runs import Run
from nestling.core.uploads import Upload, manifest_project
from nestling.pipeline.services import Services


def on_object(services: Services, key: str, version_id: str | None) -> Run | None:
    """Start a run if the object is a manifest."""
    try:
        project = manifest_project(key)
    except InputError as error:
        advice = "Upload manifests as manifests/<project>/<name>."
        services.announcer.tell(
            "-", "ignored", f"{services.bucket.uri(key)} started no run.", [f"{error} {advice}"]
        )
        return None
    head = project and services.bucket.head(key, **({"VersionId": version_id} if version_id else {}))
    if not (project and head):
        return None
    upload = Upload(
        project=project,
        bucket=services.bucket.name,
        key=key,
        version_id=version_id or head.get("VersionId", "null"),
        time=head["LastModified"],
    )
    return start(services, upload)


def start(services: Services, upload: Upload) -> Run:
    run = services.runs.create(Run.of(upload))
    if run.status == "running":
        execute(services, run)
    return run


def execute(services: Services, run: Run) -> None:
    services.train_machine.start(execution_name(run), {"run": run.id, "execution": run.execution})


def execution_name(run: Run) -> str:
    return f"{run.id}-{run.execution}"
