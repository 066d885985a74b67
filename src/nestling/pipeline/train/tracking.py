"""Track: the job that logs a run to MLflow. It starts once the run has ended, so nobody waits for it."""

from contextlib import suppress

from nestling.core.errors import OvertakenError
from nestling.core.runs.run import Plan, Run
from nestling.core.runs.steps import Failure, Transition
from nestling.core.runs.tracking import MlflowRunRef, TrackingKeys, TrackJobSpec
from nestling.core.storage import released
from nestling.core.storage.layout import RunKeys
from nestling.pipeline.jobs.driver import JobFailedError, JobStep, drive
from nestling.pipeline.jobs.requests import Request, Requests
from nestling.pipeline.release import decisions
from nestling.pipeline.services import Services
from nestling.pipeline.train import control

MAX_RESUMED = 10


def advance(services: Services, run_id: str, execution: int, caught: Failure | None) -> Transition:
    run = services.runs.get(run_id)
    _require_ownership(run, execution)
    transition = None
    while transition is None and run.tracking.is_due(run.finished):
        transition, caught = _track(services, run, caught), None

    def save(stored: Run) -> None:
        _require_ownership(stored, execution)
        stored.tracking, stored.warnings = run.tracking, run.warnings

    services.runs.update(run_id, save)
    return transition or Transition(next="Done")


def resume(services: Services, run: Run) -> bool:
    """Give an ended run a new execution if it was cancelled, or lost its own, before it was tracked."""
    if not run.tracking.is_due(run.finished) or run.tracking.resumed >= MAX_RESUMED:
        return False
    if run.status == "cancelled" and not run.step("train").jobs:
        return False
    if services.train_machine.status(control.execution_name(run)) == "RUNNING":
        return False

    def take_over(stored: Run) -> None:
        _require_ownership(stored, run.execution)
        if not stored.tracking.is_due(stored.finished):
            raise OvertakenError(run.id)
        stored.execution += 1
        stored.tracking.resumed += 1

    with suppress(OvertakenError):
        control.execute(services, services.runs.update(run.id, take_over))
        return True
    return False


def _track(services: Services, run: Run, caught: Failure | None) -> Transition | None:
    step = run.tracking.step
    # A job that is logging an earlier end is left to finish, so that two never log at once.
    if run.tracking.covers != run.finished and not step.awaiting_job:
        step.reset()
        run.tracking.covers = run.finished
    # A run that Plan refused has cost no job, and should not cost one now.
    plan = services.bucket.find(RunKeys(run.id).plan, Plan)
    if not (plan and plan.settings.tracking.server(services.stack.mlflow_uri)):
        step.end("skipped")
        return None
    if run.reused and _is_tracked_alike(services, run.reused, plan):
        run.tracking.mlflow = services.bucket.find(TrackingKeys(run.reused).link, MlflowRunRef)
        step.end(cached=True)
        return None
    try:
        job = JobStep("processing", run.id, lambda name: _request(services, run, plan, name), "Track")
        if isinstance(outcome := drive(services, step, job, caught), Transition):
            return outcome
        step.end()
    except JobFailedError as failure:
        run.warn(f"MLflow did not get all of this run. {failure}")
        step.end("failed")
    _link_mlflow_run(services, run)
    return None


def _is_tracked_alike(services: Services, earlier: str, plan: Plan) -> bool:
    """A reused result is in MLflow, or on its way, unless that failed or this run wants it elsewhere."""
    same = services.bucket.read(RunKeys(earlier).plan, Plan).settings.tracking == plan.settings.tracking
    return same and services.runs.get(earlier).tracking.step.status not in ("failed", "skipped")


def _request(services: Services, run: Run, plan: Plan, name: str) -> Request:
    tracking = plan.settings.tracking
    order = TrackJobSpec(
        uri=tracking.server(services.stack.mlflow_uri), version_arn=_version_arn(services, run)
    )
    services.bucket.write(TrackingKeys(run.id).order, order)
    arguments = ["--bucket", services.bucket.name, "--run", run.id]
    requests = Requests(services.stack, run.project, plan.code)
    return requests.processing(name, released.TRACK_JOB, tracking.job, arguments=arguments)


def _link_mlflow_run(services: Services, run: Run) -> None:
    link = run.tracking.mlflow = services.bucket.find(TrackingKeys(run.id).link, MlflowRunRef)
    if link and (arn := _version_arn(services, run)):
        # The registry remembers only a package's last writer, so log who decided before writing to it.
        decisions.observe(services, run.project)
        metadata = {"mlflow_run_id": link.run_id, "mlflow_experiment_id": link.experiment_id}
        services.clients["sagemaker"].update_model_package(
            ModelPackageArn=arn, CustomerMetadataProperties=metadata
        )


def _version_arn(services: Services, run: Run) -> str | None:
    versions = services.registry.versions(run.project) if run.version else []
    return next((version.arn for version in versions if version.number == run.version), None)


def _require_ownership(run: Run, execution: int) -> None:
    if run.status == "running" or run.execution != execution:
        raise OvertakenError(run.id)
