"""Hyperparameter tuning jobs, whose trials are ordinary training jobs."""

import time
import uuid
from collections import Counter
from typing import TYPE_CHECKING

from nestling.local.messages import Document, invalid
from nestling.local.sagemaker.catalogue import Operation, page
from nestling.local.sagemaker.cloud import Cloud
from nestling.local.sagemaker.jobs import JobFailed, JobService, JobStopped, JobType, LocalJob
from nestling.local.sagemaker.records import TRAINING, TUNING
from nestling.local.sagemaker.schema import accept_only, choose
from nestling.local.sagemaker.toolkit import OBJECTIVE

if TYPE_CHECKING:
    from nestling.local.sagemaker.search import TrialSampler

_ACCEPTED = (
    "HyperParameterTuningJobName HyperParameterTuningJobConfig TrainingJobDefinition WarmStartConfig Tags"
)
_ACCEPTED_CONFIG = """
    Strategy HyperParameterTuningJobObjective ResourceLimits TrainingJobEarlyStoppingType RandomSeed
    ParameterRanges.IntegerParameterRanges ParameterRanges.ContinuousParameterRanges
    ParameterRanges.CategoricalParameterRanges TuningJobCompletionCriteria.TargetObjectiveMetricValue
"""
_MAY_CHANGE = {
    *("AlgorithmSpecification", "InputDataConfig", "OutputDataConfig", "StaticHyperParameters", "RoleArn"),
    *("ResourceConfig", "StoppingCondition", "VpcConfig", "EnableManagedSpotTraining", "CheckpointConfig"),
}
_FINAL = "FinalHyperParameterTuningJobObjectiveMetric"
_POLL_SECONDS = 0.05


def _search(config: Document) -> "TrialSampler":
    from nestling.local.sagemaker.search import TrialSampler  # Optuna is slow to import, and rarely needed.

    return TrialSampler(config)


def _objective(record: Document) -> Document:
    return dict(record["HyperParameterTuningJobConfig"]["HyperParameterTuningJobObjective"])


def _sign(record: Document) -> int:
    return 1 if _objective(record)["Type"] == "Maximize" else -1


def _check_parent(parent: Document, request: Document) -> None:
    name, running = parent[TUNING.name_field], parent[TUNING.status_field] in ("InProgress", "Stopping")
    if running or _objective(parent) != _objective(request):
        raise invalid(f"Parent {name} must have ended, and have the same objective.")
    before, after = parent["TrainingJobDefinition"], request["TrainingJobDefinition"]
    if changed := [f for f in sorted({*before, *after} - _MAY_CHANGE) if before.get(f) != after.get(f)]:
        raise invalid(f"A warm start may not change {', '.join(changed)} from parent {name}'s.")


def _training_request(record: Document, name: str, values: dict[str, str]) -> Document:
    definition = dict(record["TrainingJobDefinition"])
    definition.pop("DefinitionName", None)
    fixed = {**definition.pop("StaticHyperParameters", {}), OBJECTIVE: _objective(record)["MetricName"]}
    if checkpoints := definition.get("CheckpointConfig"):
        definition["CheckpointConfig"] = {
            **checkpoints,
            "S3Uri": f"{checkpoints['S3Uri'].rstrip('/')}/{name}",
        }
    return {
        **definition,
        "TrainingJobName": name,
        "HyperParameters": fixed | values,
        "Tags": record.get("Tags", []),
    }


class TuningService:
    def __init__(self, cloud: Cloud, jobs: JobService) -> None:
        self._cloud, self._jobs = cloud, jobs

    def operations(self) -> dict[str, Operation]:
        job_type = JobType(
            TUNING, _ACCEPTED, self._admit, lambda _: 0, self._run, None, "HyperParameterTuningEndTime"
        )
        return {
            **self._jobs.offer(job_type),
            "DescribeHyperParameterTuningJob": lambda request: self._summed_up(self._record(request)),
            "ListHyperParameterTuningJobs": self._list,
            "ListTrainingJobsForHyperParameterTuningJob": self._list_trials,
        }

    def _record(self, request: Document) -> Document:
        return self._cloud.records.get(TUNING, request[TUNING.name_field])

    def _parents(self, record: Document) -> list[Document]:
        return list(
            map(self._record, record.get("WarmStartConfig", {}).get("ParentHyperParameterTuningJobs", []))
        )

    def _admit(self, cloud: Cloud, request: Document) -> Document:
        config = request["HyperParameterTuningJobConfig"]
        accept_only(config, _ACCEPTED_CONFIG)
        choose(config, "Strategy", "Bayesian", "Random", "Grid")
        if "TrainingJobDefinition" not in request or "HyperParameterTuningJobObjective" not in config:
            raise invalid("A tuning job needs TrainingJobDefinition and HyperParameterTuningJobObjective.")
        definition, metric = request["TrainingJobDefinition"], _objective(request)["MetricName"]
        if metric not in [
            each["Name"] for each in definition["AlgorithmSpecification"].get("MetricDefinitions", [])
        ]:
            raise invalid(f"The objective metric {metric} is not among the MetricDefinitions.")
        if both := _search(config).names & definition.get("StaticHyperParameters", {}).keys():
            raise invalid(f"A hyperparameter cannot be both static and tuned: {', '.join(sorted(both))}.")
        self._jobs.admit(TRAINING, _training_request(request, "trial", {}))
        for parent in self._parents(request):
            _check_parent(parent, request)
        return {"Strategy": config["Strategy"], "ResourceLimits": config["ResourceLimits"]}

    def _trials(self, record: Document) -> list[Document]:
        """Summaries are worked out from the training jobs, so a crash cannot leave the two at odds."""
        objective, summaries = _objective(record), []
        for trial in self._cloud.records.all(TRAINING, f"{record[TUNING.name_field]}-"):
            if trial.get("TuningJobArn") != record[TUNING.arn_field]:
                continue
            final = {each["MetricName"]: each["Value"] for each in trial.get("FinalMetricDataList", [])}
            status = "Pending" if trial["TrainingJobStatus"] in ("InProgress", "Stopping") else "Failed"
            if objective["MetricName"] in final and trial["TrainingJobStatus"] != "Failed":
                status, trial[_FINAL] = "Succeeded", {**objective, "Value": final[objective["MetricName"]]}
            summaries.append({**trial, "TuningJobName": record[TUNING.name_field], "ObjectiveStatus": status})
        return summaries

    def _summed_up(self, record: Document) -> Document:
        trials = self._trials(record)
        jobs = Counter(trial["TrainingJobStatus"] for trial in trials)
        objectives = Counter(trial["ObjectiveStatus"] for trial in trials)

        def best(candidates: list[Document]) -> Document | None:
            scored = (trial for trial in candidates if _FINAL in trial)
            return max(scored, key=lambda trial: _sign(record) * trial[_FINAL]["Value"], default=None)

        summary = {
            "BestTrainingJob": best(trials),
            "ObjectiveStatusCounters": {
                status: objectives[status] for status in ("Succeeded", "Pending", "Failed")
            },
            "TrainingJobStatusCounters": {
                "Completed": jobs["Completed"],
                "InProgress": jobs["InProgress"] + jobs["Stopping"],
                "RetryableError": 0,
                "NonRetryableError": jobs["Failed"],
                "Stopped": jobs["Stopped"],
            },
        }
        if record.get("WarmStartConfig", {}).get("WarmStartType") == "IdenticalDataAndAlgorithm":
            inherited = [trial for parent in self._parents(record) for trial in self._trials(parent)]
            summary["OverallBestTrainingJob"] = best(trials + inherited)
        return record | summary

    def _list(self, request: Document) -> Document:
        listed = page(TUNING, self._cloud.records.all(TUNING), request)
        return listed | {TUNING.list_field: list(map(self._summed_up, listed[TUNING.list_field]))}

    def _list_trials(self, request: Document) -> Document:
        trials = self._trials(self._record(request))
        if request.get("SortBy") == "FinalObjectiveMetricValue":
            trials = [trial for trial in trials if _FINAL in trial]
        return page(TRAINING, trials, request, TUNING.name_field)

    def _run(self, job: LocalJob) -> None:
        search = _search(job.record["HyperParameterTuningJobConfig"])
        for parent in self._parents(job.record):
            for trial in self._trials(parent):
                if _FINAL in trial:
                    search.remember(trial["HyperParameters"], trial[_FINAL]["Value"])
        _Trials(job, self._jobs, search).run()
        if job.stopping.is_set():
            raise JobStopped("Stopped")
        trials = self._trials(job.record)
        if not any(_FINAL in trial for trial in trials):
            reason = next(
                (t["FailureReason"] for t in trials if "FailureReason" in t), "None printed the metric."
            )
            raise JobFailed(f"No training job succeeded after {len(trials)} attempts. {reason}")


class _Trials:
    """Keeps the allowed number of trials running until the search is spent or the job must end."""

    def __init__(self, job: LocalJob, jobs: JobService, search: "TrialSampler") -> None:
        self._job, self._jobs, self._search = job, jobs, search
        self._config = job.record["HyperParameterTuningJobConfig"]
        self._running: dict[int, LocalJob] = {}
        self._curves: list[list[float]] = []
        self._started = 0

    def run(self) -> None:
        limits = self._config["ResourceLimits"]
        deadline = time.monotonic() + limits.get("MaxRuntimeInSeconds", float("inf"))
        try:
            while not (self._job.stopping.is_set() or time.monotonic() > deadline or self._on_target()):
                while (
                    self._started < self._search.size
                    and len(self._running) < limits["MaxParallelTrainingJobs"]
                ):
                    self._start()
                if not self._running:
                    return
                self._job.stopping.wait(_POLL_SECONDS)
                self._review()
        finally:
            for trial in self._running.values():
                self._jobs.stop(trial)
            for trial in self._running.values():
                trial.finished.wait()

    def _start(self) -> None:
        number, values = self._search.ask()
        self._started += 1
        name = f"{self._job.name}-{self._started:03d}-{uuid.uuid4().hex[:8]}"
        self._running[number] = self._jobs.create(
            TRAINING,
            _training_request(self._job.record, name, values),
            TuningJobArn=self._job.record[TUNING.arn_field],
            TunedHyperParameters=values,
        )

    def _review(self) -> None:
        from nestling.local.sagemaker.search import lags

        sign, metric = _sign(self._job.record), _objective(self._job.record)["MetricName"]
        stops_early = self._config.get("TrainingJobEarlyStoppingType") == "Auto"
        for number, trial in list(self._running.items()):
            finished = trial.finished.is_set()
            curve = [sign * value for _, value in trial.metrics.get(metric, [])]
            if finished:
                del self._running[number]
                scored = curve and trial.record["TrainingJobStatus"] != "Failed"
                self._search.tell(number, sign * curve[-1] if scored else None)
                self._curves += [curve] if scored else []
            elif stops_early and not trial.stopping.is_set() and lags(curve, self._curves):
                self._jobs.stop(trial)

    def _on_target(self) -> bool:
        target = self._config.get("TuningJobCompletionCriteria", {}).get("TargetObjectiveMetricValue")
        return target is not None and any(
            curve[-1] >= _sign(self._job.record) * target for curve in self._curves
        )
