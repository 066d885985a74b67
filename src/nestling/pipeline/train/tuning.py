"""Tune: the untuned model's training job, then a tuning job, and the choice of the best model of all."""

import json
from functools import cached_property

from nestling.aws.jobs import JobState
from nestling.aws.tuning.jobs import Objective, TuningJob, TuningTrial, read_job
from nestling.aws.tuning.requests import BASIS, basis_of, parents_for, tuning_request, with_inherited
from nestling.core.dataset.splits import DatasetSummary
from nestling.core.errors import InputError, NotFoundError
from nestling.core.runs.run import Run
from nestling.core.runs.steps import Failure, Step, Transition
from nestling.core.settings.training import TrainingSettings
from nestling.core.settings.tuning import Space, default_ranges
from nestling.core.storage.archives import digest
from nestling.core.storage.documents import Document
from nestling.core.storage.layout import RunKeys, S3Uri
from nestling.core.storage.sandbox import kept_copy
from nestling.core.tasks.task import TASKS
from nestling.core.wording import counted
from nestling.pipeline.jobs.driver import JobFailedError, JobStep, drive
from nestling.pipeline.jobs.requests import METRICS, Request
from nestling.pipeline.services import Services
from nestling.pipeline.train import records
from nestling.pipeline.train.training import Train


class BestTrial(Document):
    """`tuning.json`: the best trial, whose model went on to evaluation if it beat the untuned one."""

    job: str
    trial: str
    hyperparameters: dict[str, str]
    metric: str
    value: float

    def __str__(self) -> str:
        values = ", ".join(f"{name}={value}" for name, value in self.hyperparameters.items())
        return f"{self.trial}: {self.metric} {self.value:.4g} with {values}"


class Tune(Train):
    kind = "tuning"

    def check(self) -> None:
        """Refuse a search that could not start. It needs only the plan, so it can come before any job."""
        task, objective = TASKS[self.plan.task], self.settings.tuning.objective
        if objective not in (*METRICS, *task.metrics):
            raise InputError(
                f"tuning.objective is {objective}, which {task.name} training does not measure. "
                "Choose another."
            )
        self._parents()

    def advance(self, caught: Failure | None) -> Transition:
        """A search cannot be made to try the usual settings, so a plain training job comes first."""
        step = self.run.step("train")
        if _is_searching(step) or (not (step.awaiting_job or self.plan.force) and self.is_cached()):
            return super().advance(caught)
        untuned = JobStep("training", self.run.id, Train(self.services, self.run, self.plan).request, "Train")
        try:
            if isinstance(outcome := drive(self.services, step, untuned, caught), Transition):
                records.save(self.services, self.run)
                return outcome
        except JobFailedError as failure:
            self.run.warn(f"The untuned model could not be trained, so only the trials compete. {failure}")
        step.awaiting_job = False
        return super().advance(None)

    def request(self, name: str) -> Request:
        training, parents, basis = super().request(name), self._parents(), self._basis()
        training["Environment"] = with_inherited(training["Environment"], parents)
        training["Tags"] = [*training["Tags"], {"Key": BASIS, "Value": basis}]
        identical = all(basis_of(self.services.clients, parent) == basis for parent in parents)
        names = [parent.name for parent in parents]
        return tuning_request(training, self.settings.tuning, self._space, names, identical)

    def collect(self, job: JobState) -> None:
        self.close_sandbox()
        clients, tuning = self.services.clients, self.settings.tuning
        own = read_job(clients, job.description["HyperParameterTuningJobName"])
        # Scores compare only between trials on the same images, so other parents just steer the search.
        parents = [] if own.is_transfer_learning else [read_job(clients, name) for name in own.parents]
        best, value = self._best([own, *parents])
        self.accept(self._model_of(best))
        self.bucket.write(
            _best_trial_key(self.run.id),
            BestTrial(
                job=best.job,
                trial=best.name,
                hyperparameters=best.values,
                metric=tuning.objective,
                value=value,
            ),
        )
        if failed := [trial for trial in own.trials if trial.status == "Failed"]:
            self.run.warn(
                f"{len(failed)} of {counted(len(own.trials), 'trial')} failed. {failed[0].name}: "
                f"{failed[0].reason}"
            )
        model, untuned = self._untuned() or (None, value)
        objective = Objective(tuning.objective, tuning.minimises)
        if model and objective.cost(untuned) <= objective.cost(value):
            self.run.model = model
            self.run.warn(
                f"No trial beat the untuned model, so this run goes on with that. Its {tuning.objective} is "
                f"{untuned:.4g}, and the best trial's {value:.4g}."
            )
        elif best.job != own.name:
            self.run.warn(
                f"No new trial beat {best.name}, of the warm start, so this run goes on with its model."
            )
        self.note_outputs()

    @cached_property
    def _space(self) -> Space:
        training, prefer = self.settings.training, self.settings.model.prefer
        try:
            self.settings.tuning.check(training, prefer)
        except ValueError as error:
            raise InputError(f"settings: {error}.") from error
        return self.settings.tuning.space(training, prefer)

    def _reads_patches(self) -> bool:
        return super()._reads_patches() and (bool(self.plan.normal) or "l2" not in self._space)

    def _hyperparameters(self) -> dict[str, str]:
        """Those not searched are named too, so that a warm start may search others than its parent did."""
        training = self.settings.training
        known = default_ranges(training, self.settings.model.prefer)
        tunable = (name for name in known if name in TrainingSettings.model_fields)
        return {name: json.dumps(getattr(training, name)) for name in tunable} | super()._hyperparameters()

    def _basis(self) -> str:
        dataset = self.bucket.read(self.keys.summary, DatasetSummary).digest
        script = (self.bucket.head(self.keys.script) or {}).get("ETag")
        settings = self.settings.model_dump(mode="json", include={"model", "training"})
        taught = (self.bucket.head(key) for key in (self.keys.unlabelled, self.keys.student_start))
        student = [head["ETag"] for head in taught if head]
        return digest(dataset, self.plan.backbone_key, self.plan.code, script, settings, *student)

    def _parents(self) -> list[TuningJob]:
        tuning, hyperparameters = self.settings.tuning, [*self._space, *self._hyperparameters()]
        names = [self._job_named(name) for name in tuning.warm_start]
        return parents_for(self.services.clients, names, tuning, hyperparameters, self._environment())

    def _job_named(self, name: str) -> str:
        services = self.services
        try:
            run = services.runs.find(name)
        except InputError:  # It is not shaped like a run's id.
            run = None
        if run and (job := tuning_job_of(services, run)):
            return job
        if run:
            raise InputError(f"tuning.warm_start: run {name} started no tuning job. Name one that did.")
        if not name.startswith(f"{services.stack.name}-"):
            raise NotFoundError(
                f"tuning.warm_start: {name} is no run or tuning job of this stack. See `nestling runs`."
            )
        return name

    def _best(self, jobs: list[TuningJob]) -> tuple[TuningTrial, float]:
        """Not SageMaker's BestTrainingJob, which may be a trial that was stopped before it saved a model."""
        tuning = self.settings.tuning
        objective = Objective(tuning.objective, tuning.minimises)
        finished = [
            (trial, trial.objective)
            for job in jobs
            for trial in job.trials
            if trial.status == "Completed" and trial.objective is not None
        ]
        for trial, value in sorted(finished, key=lambda pair: objective.cost(pair[1])):
            # An earlier search's model may have been pruned since.
            if trial.job == jobs[0].name or self.bucket.head(S3Uri.parse(self._model_of(trial)).key):
                return trial, value
        raise JobFailedError(
            f"No trial of {jobs[0].name} ran to its end. If training.max_minutes stopped them, raise it."
        )

    def _untuned(self) -> tuple[str, float] | None:
        """The untuned model and its objective, if its job got that far."""
        jobs = [job for job in self.run.step("train").jobs if job.kind == "training"]
        if jobs and (state := self.services.jobs.state(jobs[-1])) and state.status == "completed":
            for metric in state.description.get("FinalMetricDataList", []):
                if metric["MetricName"] == self.settings.tuning.objective:
                    return state.description["ModelArtifacts"]["S3ModelArtifacts"], metric["Value"]
        return None

    def _model_of(self, trial: TuningTrial) -> str:
        described = self.services.clients["sagemaker"].describe_training_job(TrainingJobName=trial.name)
        return kept_copy(described["ModelArtifacts"]["S3ModelArtifacts"])


def _is_searching(step: Step) -> bool:
    """A step that starts afresh keeps the jobs of its earlier tries, which may have had other data."""
    return (
        bool(step.jobs) and step.jobs[-1].kind == "tuning" and (step.awaiting_job or step.status == "running")
    )


def tuning_job_of(services: Services, run: Run) -> str | None:
    """The name of the tuning job behind a run's result, if there is one."""
    trainer = run if run.trainer == run.id else services.runs.find(run.trainer)
    jobs = trainer.step("train").jobs if trainer else []
    return jobs[-1].name if jobs and jobs[-1].kind == "tuning" else None


def best_trial(services: Services, run: Run) -> BestTrial | None:
    return services.bucket.find(_best_trial_key(run.trainer), BestTrial)


def _best_trial_key(run: str) -> str:
    return f"{RunKeys(run).prefix}tuning.json"
