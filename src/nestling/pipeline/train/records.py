"""How an execution reads and writes its run's record, and the results that later runs may reuse."""

from contextlib import suppress

from nestling.aws.erased_images import erased_images
from nestling.aws.notifier import Notification
from nestling.aws.plans import read_plan
from nestling.core.dataset.splits import DatasetSummary
from nestling.core.errors import OvertakenError
from nestling.core.gate.trade import describe_footprint
from nestling.core.runs.run import Plan, RememberedRun, Run, RunStatus
from nestling.core.runs.steps import Transition
from nestling.core.settings import Settings
from nestling.core.storage.archives import digest
from nestling.core.storage.formats import DamagedError
from nestling.core.storage.layout import ProjectKeys, RunKeys, S3Uri
from nestling.pipeline.jobs import code
from nestling.pipeline.jobs.driver import log_changes
from nestling.pipeline.services import Services

# The settings that act on a model only once it is trained.
JUDGING = {"evaluation", "decision", "gate", "approval", "release"}


def load(services: Services, run_id: str, execution: int) -> Run:
    return _owned(services.runs.get(run_id), execution)


def plan_of(services: Services, run: Run) -> Plan:
    return read_plan(services.bucket, run.id)


def save(services: Services, run: Run) -> None:
    before = run.steps

    def replace(stored: Run) -> None:
        nonlocal before
        run.revision, before = _owned(stored, run.execution).revision, stored.steps
        for field, value in run:
            setattr(stored, field, value)

    services.runs.update(run.id, replace)
    log_changes(before, run.steps, run.reasons)


def fingerprint(model: str, settings: Settings) -> str:
    """Extend a model's fingerprint with the settings and the code that judge and serve the model."""
    judging = settings.model_dump(mode="json", include=JUDGING)
    return digest(model, judging, settings.labels.rename, code.job_digest())


def remember_result(services: Services, run: Run) -> None:
    """So that a later run of the same inputs can name this one's verdict, or judge its model again."""
    plan, keys = plan_of(services, run), ProjectKeys(run.project)
    services.bucket.write(keys.result(plan.fingerprint), RememberedRun(run=run.id))
    if plan.model_fingerprint:
        services.bucket.write(model_key(services, plan), RememberedRun(run=run.trainer))


def remembered(services: Services, key: str) -> Run | None:
    """The run that a result names, if it still has its model. Otherwise the work is done again."""
    with suppress(DamagedError):
        result = services.bucket.find(key, RememberedRun)
        if (run := result and services.runs.find(result.run)) and has_model(services, run):
            # The same rows can give a model that learnt from an erased image, if that one had no label.
            return None if erased_images(services.bucket, run.project).affects(run) else run
    return None


def has_model(services: Services, run: Run) -> bool:
    """It may lie in the folder of another run, which trained it."""
    keys = {S3Uri.parse(uri).key for uri in (run.model, run.trained_model) if uri}
    return bool(keys) and not run.pruned and all(map(services.bucket.head, keys))


def model_key(services: Services, plan: Plan) -> str:
    """Where the run that trained this plan's model is named. The same rows can be split in another way."""
    dataset = services.bucket.read(RunKeys(plan.run).summary, DatasetSummary).digest
    chosen = [plan.backbone_key] if plan.passes else []
    return ProjectKeys(plan.project).result(digest(plan.model_fingerprint, dataset, *chosen))


def finish(services: Services, run: Run, status: RunStatus, kind: Notification, headline: str) -> Transition:
    run.finish(status, run.reasons)
    save(services, run)
    details = list(run.reasons)
    if status == "registered" and run.megabytes is not None and run.milliseconds is not None:
        details.append(f"Its model takes {describe_footprint(run.megabytes, run.milliseconds)} on one core.")
    services.notifier.notify(run.project, kind, headline, details, run=run.id, version=run.version)
    return Transition(next="Failed" if status == "failed" else "Done")


def fail(services: Services, run: Run, reason: str) -> Transition:
    step = run.current or run.steps[-1]
    step.begin()
    run.reasons = [reason]
    return finish(services, run, "failed", "failed", f"Run {run.id} failed in its {step.name} step.")


def _owned(run: Run, execution: int) -> Run:
    if run.status != "running" or run.execution != execution:
        raise OvertakenError(run.id)
    return run
