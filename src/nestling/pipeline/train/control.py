"""Starting a run, and retrying, cancelling or recovering it from outside its execution."""

import json
from contextlib import suppress

from nestling.aws.plans import has_backbones
from nestling.core.dataset.splits import SPLITS
from nestling.core.errors import ConflictError, InputError, NotFoundError, OvertakenError
from nestling.core.runs.run import STEPS, Override, Run, Upload
from nestling.core.storage import names
from nestling.core.storage.documents import now
from nestling.core.storage.layout import RunKeys, S3Uri
from nestling.core.storage.names import manifest_project
from nestling.pipeline.services import Services
from nestling.pipeline.train import records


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


MAX_RECOVERIES = 10


def retry(services: Services, run_id: str) -> Run:
    """Go on from the work that is finished, and do again whatever of it has since been deleted."""
    stale = _steps_to_redo(services, services.runs.get(run_id))

    def reopen(run: Run) -> None:
        if run.status not in ("failed", "cancelled"):
            raise ConflictError(
                f"Run {run.id} is {run.status}, and only a failed or cancelled run can be retried. "
                "To train again, use `nestling run --force`."
            )
        # Until the dataset stands, look at the images afresh: mending them is the usual reason to retry.
        afresh = bool(run.pruned) or not run.step("split").settled
        if run.pruned:
            run.pruned = run.model = run.trained_model = run.trained_by = None
        for step in run.steps:
            if afresh or step.name in stale or not (step.settled or step.awaiting_job):
                step.reset()
        run.reasons = []
        _resume(run)

    return _restart(services, services.runs.update(run_id, reopen))


def register_anyway(services: Services, run_id: str, *, by: str, reason: str) -> Run:
    """Register a declined run as a pending version, recording who overruled the gate and why."""
    if not reason.strip():
        raise InputError("Give the reason for overruling the gate: it is kept with the run.")

    def overrule(run: Run) -> None:
        if run.status != "declined":
            raise ConflictError(
                f"Run {run.id} is {run.status}. Only a declined run can be registered anyway."
            )
        run.require_unpruned()
        run.override = Override(by=by, reason=reason, time=now())
        run.step("register").reset()
        _resume(run)

    return _restart(services, services.runs.update(services.runs.get(run_id).reused or run_id, overrule))


def cancel(services: Services, run_id: str, reason: str = "A person cancelled it.") -> Run:
    def mark(run: Run) -> None:
        if run.status not in ("running", "cancelled"):
            raise ConflictError(f"Run {run.id} has already ended as {run.status}.")
        if run.step("register").status == "running":
            raise ConflictError(f"Run {run.id} is already registering its version. Reject that instead.")
        if run.status == "running":
            run.finish("cancelled", [reason])

    run = services.runs.update(run_id, mark)
    halt(services, run, reason)
    return run


def halt(services: Services, run: Run, reason: str) -> None:
    """Stop a run's execution and its job."""
    services.train_machine.stop(execution_name(run), reason)
    for step in run.steps:
        if step.status in ("running", "cancelled") and step.jobs:
            services.jobs.stop(step.jobs[-1])


def recover(services: Services, run: Run) -> bool:
    """Give a running run a new execution if it has lost its own. Returns whether it needed one."""
    status = services.train_machine.status(execution_name(run))
    if status == "RUNNING":
        return False
    if status is None:
        execute(services, run)
        return True

    def take_over(stored: Run) -> None:
        if (stored.status, stored.execution) != ("running", run.execution):
            raise OvertakenError(run.id)
        stored.execution += 1
        stored.recoveries += 1

    with suppress(OvertakenError, ConflictError):
        if status == "ABORTED" and run.step("register").status != "running":
            cancel(services, run.id, "Its execution was stopped in Step Functions.")
        elif status == "TIMED_OUT" or run.recoveries >= MAX_RECOVERIES:
            ending = services.train_machine.ending(execution_name(run))
            records.fail(
                services, run, f"Its execution ended as {ending}. `nestling retry {run.id}` goes on."
            )
        else:
            _restart(services, services.runs.update(run.id, take_over))
        return True
    return False


def _resume(run: Run) -> None:
    run.status, run.finished, run.recoveries = "running", None, 0
    run.execution += 1


def _restart(services: Services, run: Run) -> Run:
    execute(services, run)
    return run


def _steps_to_redo(services: Services, run: Run) -> set[str]:
    """The steps that a retry must run again, though they had finished."""
    # A promoted run has no job that could make its dataset or its model again.
    for name in ("evaluate",) if run.promoted_from else ("plan", "split", "train", "evaluate"):
        if run.step(name).settled and has_lost_outputs(services, run, name):
            # What Split reads may have gone too, and the steps before it pass at once if it has not.
            return set(STEPS[0 if name == "split" else STEPS.index(name) :])
    if run.promoted_from:
        return set()
    if run.step("prepare").settled and not has_backbones(services.bucket, records.plan_of(services, run)):
        return {"prepare"}
    return set()


def has_lost_outputs(services: Services, run: Run, step: str) -> bool:
    keys = RunKeys(run.id)
    if step == "train":
        return not records.has_model(services, run)
    made = {
        "plan": [keys.plan, keys.plan_report, keys.rows],
        "split": [keys.summary, keys.shards, *(keys.split(s, e) for s in SPLITS for e in (".jsonl", ".npy"))],
        "evaluate": [keys.evaluation, keys.known],
    }
    if not all(map(services.bucket.head, made[step])):
        return True
    return step == "split" and not (_has_pixels(services, keys) and _has_patches(services, keys))


def _has_patches(services: Services, keys: RunKeys) -> bool:
    if not services.bucket.head(keys.patch_shards):
        return True
    folder, *names = json.load(services.bucket.open(keys.patch_shards))
    return all(services.bucket.head(S3Uri.parse(folder["prefix"]).key + name) for name in names)


def _has_pixels(services: Services, keys: RunKeys) -> bool:
    """A dataset's rows point into the cache, where images that are made again lie under other names."""
    folder, *names = json.load(services.bucket.open(keys.shards))
    prefix = S3Uri.parse(folder["prefix"]).key
    tested = (row.pixels.shard for row in services.bucket.read_splits(keys.run, "test"))
    return {*(prefix + name for name in names), *tested} <= set(services.bucket.keys(prefix))
