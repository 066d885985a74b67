"""Logs an ended run to MLflow, including whatever its training jobs did not send themselves."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from nestling.aws.clients import unless_missing
from nestling.aws.jobs import Jobs
from nestling.aws.tuning.jobs import plain
from nestling.core.dataset.splits import DatasetSummary
from nestling.core.errors import NotFoundError
from nestling.core.models.redaction import redact_text
from nestling.core.runs.run import Run
from nestling.core.runs.steps import JobRef
from nestling.core.runs.tracking import TrackJobSpec
from nestling.core.storage.layout import RunKeys
from nestling.core.storage.sandbox import kept_copy
from nestling.core.tasks.task import TASKS
from training.context import JobContext, say
from training.tracking import journal
from training.tracking.artifacts import evaluation_metrics, save_model, write_evaluation
from training.tracking.journal import JournalEntry
from training.tracking.runs import MlflowRuns, TrackedRun, milliseconds

# A run is running only if someone retried it while this job was starting.
_STATUSES = {"failed": "FAILED", "cancelled": "KILLED", "running": "RUNNING"}


class _TrainingJob:
    """What a training job or a trial left behind: its description, its log and its output."""

    def __init__(self, job: JobContext, description: dict[str, Any], *, is_trial: bool) -> None:
        self._job, self._description, self.is_trial = job, description, is_trial
        self.name: str = description["TrainingJobName"]
        self.model = kept_copy(description.get("ModelArtifacts", {}).get("S3ModelArtifacts", "")) or None
        self.started = milliseconds(description["CreationTime"])
        self.ended = milliseconds(description.get("TrainingEndTime") or description["CreationTime"])
        self.status = {"Completed": "FINISHED", "Failed": "FAILED"}.get(
            description["TrainingJobStatus"], "KILLED"
        )
        self.folder: Path = job.scratch / self.name

    @property
    def hyperparameters(self) -> dict[str, str]:
        given = self._description.get("HyperParameters", {})
        return {
            name: plain(value) for name, value in given.items() if not name.startswith(("sagemaker_", "_"))
        }

    def entries(self) -> list[JournalEntry]:
        written = journal.read(self._output / journal.FOLDER / journal.JOURNAL_FILE)
        final = {
            f"final/{m['MetricName']}": m["Value"] for m in self._description.get("FinalMetricDataList", [])
        }
        last = JournalEntry(milliseconds=self.ended, metrics=final, params=self.hyperparameters)
        return [*written, last]

    def copy_output(self, artifacts: Path) -> None:
        skipped = shutil.ignore_patterns(journal.FOLDER)
        shutil.copytree(self._output, artifacts / "training", ignore=skipped, dirs_exist_ok=True)
        if (unsent := self._output / journal.FOLDER / journal.CHECKPOINTS).is_dir():
            shutil.copytree(unsent, artifacts / journal.CHECKPOINTS, dirs_exist_ok=True)

    def artifacts(self) -> Path:
        """A trial's own: its output and its log."""
        artifacts = self.folder / "artifacts"
        self.copy_output(artifacts)
        (artifacts / "logs").mkdir()
        lines = Jobs(self._job.clients).log(JobRef(kind="training", name=self.name))
        (artifacts / "logs" / "train.log").write_text("\n".join(lines) + "\n", encoding="utf-8")
        return artifacts

    @cached_property
    def _output(self) -> Path:
        prefix = self._description["OutputDataConfig"]["S3OutputPath"].rstrip("/")
        (folder := self.folder / "output").mkdir(parents=True)
        with suppress(NotFoundError):  # SageMaker uploads nothing for a job that wrote nothing.
            self._job.bucket.unpack(f"{prefix}/{self.name}/output/output.tar.gz", folder)
        return folder


def log_run(job: JobContext, spec: TrackJobSpec) -> None:
    """Logs the run's tags, dataset, evaluation, training jobs, logs and model."""
    run = job.bucket.read(job.keys.record, Run)
    runs = MlflowRuns(job.clients, job.bucket, spec.uri, run.id, job.plan.settings, milliseconds(run.created))
    tracked = runs.main
    try:
        runs.log_settings(tracked)
        tracked.log_tags(_tags(run, spec))
        source = job.bucket.read(RunKeys(run.reused).record, Run) if run.reused else run
        (artifacts := job.scratch / "artifacts").mkdir()
        _log_dataset(job, source, tracked)
        _log_evaluation(job, source, tracked, artifacts)
        for training in _training_jobs(job, source):
            _log_training(training, source, runs, artifacts)
        _write_logs(job, source, artifacts / "logs")
        if source.model and source.step("evaluate").settled and job.plan.settings.tracking.log_model:
            save_model(job.bucket.unpack(source.model, job.scratch / "model"), artifacts / "model")
        tracked.log_folder(artifacts)
    finally:
        ended = milliseconds(run.finished) if run.finished else None
        tracked.close(_STATUSES.get(run.status, "FINISHED"), ended)
    say(f"Logged as MLflow run {tracked.link.run_id}")


def _tags(run: Run, spec: TrackJobSpec) -> dict[str, object]:
    tags = {
        "nestling.status": run.status,
        "nestling.reasons": redact_text("\n".join(run.reasons)),
        "nestling.manifest": run.manifest.uri,
        "nestling.model": run.model,
        "nestling.reused": run.reused,
        "nestling.version": run.version,
        "nestling.model_package_arn": spec.version_arn,
    }
    return {name: value for name, value in tags.items() if value is not None}


def _log_dataset(job: JobContext, run: Run, tracked: TrackedRun) -> None:
    keys = RunKeys(run.id)
    if summary := job.bucket.find(keys.summary, DatasetSummary):
        profile = summary.model_dump_json(include={"splits", "class_counts"})
        tracked.log_dataset(run.project, summary.digest, job.bucket.uri(keys.dataset), profile)
        tracked.log_tags({"nestling.dataset_digest": summary.digest})


def _log_evaluation(job: JobContext, run: Run, tracked: TrackedRun, artifacts: Path) -> None:
    key = RunKeys(run.id).evaluation
    if not (head := job.bucket.head(key)):
        return
    evaluation = job.bucket.read(key, TASKS[run.task].evaluation)
    tracked.log_entries([evaluation_metrics(evaluation, milliseconds(head["LastModified"]))])
    write_evaluation(evaluation, artifacts / "evaluation")


def _log_training(training: _TrainingJob, run: Run, runs: MlflowRuns, artifacts: Path) -> None:
    made_the_model = training.model is not None and training.model == run.as_trained
    if not training.is_trial:
        runs.main.log_entries(training.entries())
        if made_the_model or not run.model:
            training.copy_output(artifacts)
        return
    trial = runs.trial(training.name, training.started)
    try:
        trial.log_params(training.hyperparameters)
        trial.log_entries(training.entries())
        trial.log_folder(training.artifacts())
    finally:
        trial.close(training.status, training.ended)
    if made_the_model:
        runs.main.log_tags({"nestling.best_trial": trial.link.run_id})
        runs.main.log_params({f"best.{name}": value for name, value in training.hyperparameters.items()})


def _write_logs(job: JobContext, run: Run, folder: Path) -> None:
    folder.mkdir()
    for step in run.steps:
        # Each trial's log is with its own MLflow run.
        jobs = [each for each in step.jobs if each.kind != "tuning"]
        if lines := [line for each in jobs for line in (f"== {each.name}", *Jobs(job.clients).log(each))]:
            (folder / f"{step.name}.log").write_text("\n".join(lines) + "\n", encoding="utf-8")


def _training_jobs(job: JobContext, run: Run) -> Iterator[_TrainingJob]:
    """Every attempt and trial, oldest first. Each one's files last until the next is asked for.

    In a search, the untuned model's job counts as a trial.
    """
    for attempt in run.step("train").jobs:
        for name in _trials(job, attempt.name) if attempt.kind == "tuning" else [attempt.name]:
            if state := Jobs(job.clients).state(JobRef(kind="training", name=name)):
                training = _TrainingJob(job, state.description, is_trial=job.plan.settings.tuning.trials > 1)
                yield training
                shutil.rmtree(training.folder, ignore_errors=True)


def _trials(job: JobContext, tuning: str) -> list[str]:
    with unless_missing():
        found = job.clients.pages(
            "sagemaker",
            "list_training_jobs_for_hyper_parameter_tuning_job",
            "TrainingJobSummaries",
            HyperParameterTuningJobName=tuning,
        )
        return sorted(trial["TrainingJobName"] for trial in found)
    return []
