"""What a run's training jobs left behind: their descriptions, logs and output."""

import shutil
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from nestling.aws.bucket import Bucket
from nestling.aws.clients import unless_missing
from nestling.aws.jobs import Jobs
from nestling.aws.tuning.jobs import plain
from nestling.core.errors import NotFoundError
from nestling.core.runs.run import Run
from nestling.core.runs.steps import JobRef
from nestling.core.storage.layout import S3Uri
from training.context import Job
from training.tracking import journal
from training.tracking.journal import Entry
from training.tracking.runs import milliseconds


class Training:
    def __init__(self, job: Job, description: dict[str, Any], *, is_trial: bool) -> None:
        self._job, self._description, self.is_trial = job, description, is_trial
        self.name: str = description["TrainingJobName"]
        self.model: str | None = description.get("ModelArtifacts", {}).get("S3ModelArtifacts")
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

    def entries(self) -> list[Entry]:
        written = journal.read(self._output / journal.FOLDER / journal.JOURNAL_FILE)
        final = {
            f"final/{m['MetricName']}": m["Value"] for m in self._description.get("FinalMetricDataList", [])
        }
        last = Entry(milliseconds=self.ended, metrics=final, params=self.hyperparameters)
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
            unpack(self._job.bucket, f"{prefix}/{self.name}/output/output.tar.gz", folder)
        return folder


def trainings(job: Job, run: Run) -> Iterator[Training]:
    """Every attempt and trial, oldest first. Each one's files last until the next is asked for."""
    for attempt in run.step("train").jobs:
        for name in _trials(job, attempt.name) if attempt.kind == "tuning" else [attempt.name]:
            if state := Jobs(job.clients).state(JobRef(kind="training", name=name)):
                training = Training(job, state.description, is_trial=attempt.kind == "tuning")
                yield training
                shutil.rmtree(training.folder, ignore_errors=True)


def _trials(job: Job, tuning: str) -> list[str]:
    with unless_missing():
        found = job.clients.pages(
            "sagemaker",
            "list_training_jobs_for_hyper_parameter_tuning_job",
            "TrainingJobSummaries",
            HyperParameterTuningJobName=tuning,
        )
        return sorted(trial["TrainingJobName"] for trial in found)
    return []


def unpack(bucket: Bucket, uri: str, folder: Path) -> Path:
    with tarfile.open(fileobj=bucket.open(S3Uri.parse(uri).key), mode="r|gz") as archive:
        archive.extractall(folder, filter="data")
    return folder
