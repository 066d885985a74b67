"""Track: log an ended run to MLflow, including whatever its training jobs did not send themselves."""

import os
from pathlib import Path

from nestling.aws.jobs import Jobs
from nestling.core.dataset.splits import DatasetSummary
from nestling.core.errors import NestlingError
from nestling.core.runs.run import Run
from nestling.core.runs.tracking import Order, TrackingKeys
from nestling.core.storage.layout import RunKeys
from nestling.core.tasks import TASKS
from training.context import Job, running, say
from training.tracking import scores
from training.tracking.model import save_model
from training.tracking.runs import Runs, TrackedRun, milliseconds
from training.tracking.trainings import Training, trainings, unpack

# A run is running only if someone retried it while this job was starting.
_STATUSES = {"failed": "FAILED", "cancelled": "KILLED", "running": "RUNNING"}


def main() -> None:
    os.nice(5)  # Nobody waits for this job, so anything that shares its processor goes first.
    with running() as job:
        order = job.bucket.read(TrackingKeys(job.plan.run).order, Order)
        try:
            _track(job, order)
        except Exception as error:
            raise NestlingError(f"{order.uri}: {type(error).__name__}: {error!s:.600}") from error


def _track(job: Job, order: Order) -> None:
    run = job.bucket.read(job.keys.record, Run)
    runs = Runs(job.clients, job.bucket, order.uri, run.id, job.plan.settings, milliseconds(run.created))
    tracked = runs.main
    try:
        runs.describe(tracked)
        tracked.tags(_tags(run, order))
        source = job.bucket.read(RunKeys(run.reused).record, Run) if run.reused else run
        (artifacts := job.scratch / "artifacts").mkdir()
        _dataset(job, source, tracked)
        _evaluation(job, source, tracked, artifacts)
        for training in trainings(job, source):
            _training(training, source, runs, artifacts)
        _logs(job, source, artifacts / "logs")
        if source.model and source.step("evaluate").settled and job.plan.settings.tracking.log_model:
            save_model(unpack(job.bucket, source.model, job.scratch / "model"), artifacts / "model")
        tracked.folder(artifacts)
    finally:
        ended = milliseconds(run.finished) if run.finished else None
        tracked.close(_STATUSES.get(run.status, "FINISHED"), ended)
    say(f"Logged as MLflow run {tracked.link.run_id}")


def _tags(run: Run, order: Order) -> dict[str, object]:
    tags = {
        "nestling.status": run.status,
        "nestling.reasons": "\n".join(run.reasons),
        "nestling.manifest": run.manifest.uri,
        "nestling.model": run.model,
        "nestling.reused": run.reused,
        "nestling.version": run.version,
        "nestling.model_package_arn": order.version_arn,
    }
    return {name: value for name, value in tags.items() if value is not None}


def _dataset(job: Job, run: Run, tracked: TrackedRun) -> None:
    keys = RunKeys(run.id)
    if summary := job.bucket.find(keys.summary, DatasetSummary):
        profile = summary.model_dump_json(include={"splits", "class_counts"})
        tracked.dataset(run.project, summary.digest, job.bucket.uri(keys.dataset), profile)
        tracked.tags({"nestling.dataset_digest": summary.digest})


def _evaluation(job: Job, run: Run, tracked: TrackedRun, artifacts: Path) -> None:
    key = RunKeys(run.id).evaluation
    if not (head := job.bucket.head(key)):
        return
    evaluation = job.bucket.read(key, TASKS[run.task].evaluation)
    tracked.entries([scores.entry(evaluation, milliseconds(head["LastModified"]))])
    scores.write_files(evaluation, artifacts / "evaluation")


def _training(training: Training, run: Run, runs: Runs, artifacts: Path) -> None:
    made_the_model = training.model is not None and training.model == run.as_trained
    if not training.is_trial:
        runs.main.entries(training.entries())
        if made_the_model or not run.model:
            training.copy_output(artifacts)
        return
    trial = runs.trial(training.name, training.started)
    try:
        trial.params(training.hyperparameters)
        trial.entries(training.entries())
        trial.folder(training.artifacts())
    finally:
        trial.close(training.status, training.ended)
    if made_the_model:
        runs.main.tags({"nestling.best_trial": trial.link.run_id})
        runs.main.params({f"best.{name}": value for name, value in training.hyperparameters.items()})


def _logs(job: Job, run: Run, folder: Path) -> None:
    folder.mkdir()
    for step in run.steps:
        # Each trial's log is with its own MLflow run.
        jobs = [each for each in step.jobs if each.kind != "tuning"]
        if lines := [line for each in jobs for line in (f"== {each.name}", *Jobs(job.clients).log(each))]:
            (folder / f"{step.name}.log").write_text("\n".join(lines) + "\n", encoding="utf-8")
