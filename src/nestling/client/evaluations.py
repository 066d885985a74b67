"""Scoring a version on a labelled set, and trying decision policies on its held-out answers."""

import os
from dataclasses import replace
from pathlib import Path

from nestling.aws.set_evaluations import results_of
from nestling.client import sources
from nestling.client.arguments import Overrides, PathLike, read_settings, version_number
from nestling.client.following import await_run
from nestling.client.runs import conclude, run_id
from nestling.client.session import ProjectClient, translate_errors
from nestling.core.errors import InputError
from nestling.core.gate.statistics import Estimate
from nestling.core.models.policy import PrecisionGuarantee
from nestling.core.results import Result, ResultList
from nestling.core.runs import run as records
from nestling.core.runs.steps import JobRef
from nestling.core.settings import Layer, flatten
from nestling.core.settings.decision import DecisionSettings
from nestling.core.settings.schema import GateSettings
from nestling.core.storage.names import project_of
from nestling.pipeline import evaluations as set_evaluations
from nestling.pipeline.dataset import submit
from nestling.pipeline.review.set_evaluations import SetEvaluation, read_evaluation
from nestling.pipeline.review.views import Run
from nestling.pipeline.services import Services
from nestling.pipeline.train import policies
from nestling.pipeline.train.records import plan_of

_SETTINGS = ("labels.", "evaluation.", "dataset.max_bad_share", "gate.min_accuracy", "gate.min_recall")
ModelName = int | Run | str | None
"""A version's number, or a run or its id, since a declined run has no version."""


class TradeOffPoint(Result):
    """One setting of the cost of a miss, or of the precision."""

    miss_cost: float | None = None
    min_precision: float | None = None
    missed: int
    false_alarms: int
    review: int
    review_share: float


class PolicyTradeOff(Result):
    """Every figure is from held-out answers, and none from the test images."""

    BRIEF = ("images", "looking_for", "missed", "false_alarms", "review", "cost", "constant_cost", "refusal")
    run: str
    decision: DecisionSettings
    images: int
    families: int
    looking_for: str
    has_direction: bool
    """False if the classes are about as common, and neither a label nor a cost says which to look for."""
    is_priced: bool
    """Whether any cost decides these answers. If not, each mistake counts as 1 towards `cost`."""
    miss_name: str
    """What a miss is, in the classes' names."""
    false_alarm_name: str
    miss_cost: float
    false_alarm_cost: float
    missed: int
    false_alarms: int
    review: int
    review_share: float
    precision: Estimate | None
    cost: float
    constant: list[str]
    constant_cost: float
    promises: list[PrecisionGuarantee]
    refusal: str | None
    by_cost: list[TradeOffPoint]
    by_precision: list[TradeOffPoint]


class EvaluationMethods(ProjectClient):
    """Evaluating a project's versions, and choosing their policies."""

    @translate_errors
    def evaluate(self, version: int | None, source: PathLike, settings: Overrides = None) -> SetEvaluation:
        """Score a version on a labelled set. It changes no split and starts no run.

        With `gate.min_accuracy` or `gate.min_recall` among the settings, `passed` says whether it meets them.
        """
        number, source = version_number(version), os.fspath(source)
        overrides = _only_those_that_apply(read_settings(settings))
        services = self._session.open()
        found = services.registry.version(services.projects.require(self.name), number)
        run = services.runs.get(found.require_run())
        resolved = services.projects.settings(self.name, overrides)
        name = Path(source).absolute().name
        labels = resolved.labels.model_copy(update={"task": run.task})
        with sources.read_and_report(self._session, source, labels) as reading:
            set_evaluations.check(services, run, name, reading, resolved)
            with self._session.progress.counting("Uploading", len(reading.examples)) as count:
                uploaded = submit.upload_images(services.bucket, self.name, reading.examples, count)
        with self._session.progress.status("Starting the job") as say:

            def waiting(job: JobRef) -> None:
                say(services.jobs.doing(job)[:100] or f"Waiting for {job.name}")

            keys = set_evaluations.evaluate(
                services, run, name, replace(reading, examples=uploaded), resolved, waiting
            )
        return read_evaluation(services.bucket, found, keys.id, GateSettings(**overrides.get("gate", {})))

    @translate_errors
    def evaluations(self, version: int | None) -> ResultList[SetEvaluation]:
        """The evaluations that are kept with a version, newest first."""
        number = version_number(version)
        services = self._session.open()
        found = services.registry.version(services.projects.require(self.name), number)
        results = results_of(services.bucket, found.require_run())
        return ResultList(read_evaluation(services.bucket, found, result.id) for result in results)

    @translate_errors
    def tradeoff(
        self, version: ModelName, settings: Overrides = None, *, reset: bool = False, label: str | None = None
    ) -> PolicyTradeOff:
        """What a version's policy, with these changes, would do to its held-out answers, or a run's."""
        # They need SciPy, which no other command should wait for.
        from nestling.analysis.thresholds.costs import PositiveClass
        from nestling.reports import trade_offs

        changes, name = read_settings(settings), _name(self.name, version)
        if strange := [key for key in flatten(changes) if not key.startswith(("decision.", "format"))]:
            raise InputError(f"{strange[0]} does nothing here. A trade-off takes only the decision settings.")
        services = self._session.open()
        run = policies.judged_run(services, _run(services, self.name, name))
        decision = policies.changed(plan_of(services, run).settings.decision, changes, reset=reset)
        held = trade_offs.read_held_out(services.bucket, run.id)
        found = trade_offs.TradeOff.of(held, decision, None if label is None else PositiveClass(label))
        return PolicyTradeOff(run=run.id, **found.view())

    @translate_errors
    def policy(
        self, version: ModelName, settings: Overrides = None, *, reset: bool = False, wait: bool = True
    ) -> Run:
        """Follow a run that gives a version's model, or a run's, another policy. Nothing is trained."""
        changes, name = policies.only_judging(read_settings(settings)), _name(self.name, version)
        if not (changes or reset):
            raise InputError("Say what to change, such as decision.min_precision=0.98, or give --reset.")
        services = self._session.open()
        run = policies.judged_run(services, _run(services, self.name, name))
        decision = policies.changed(plan_of(services, run).settings.decision, changes, reset=reset)
        upload = policies.upload(services, run, decision, changes)
        return conclude(services, await_run(services, upload), wait, self._session.progress)


def _only_those_that_apply(overrides: Layer) -> Layer:
    for key in flatten(overrides):
        if not key.startswith((*_SETTINGS, "format")):
            raise InputError(
                f"{key} does nothing here. An evaluation takes the labels and evaluation settings, "
                "dataset.max_bad_share, gate.min_accuracy and gate.min_recall."
            )
    return overrides


def _name(project: str, model: ModelName) -> int | str:
    if not isinstance(model, Run | str):
        return version_number(model)
    if isinstance(model, str) and model.isdecimal():
        return int(model)
    if project_of(run := run_id(model)) != project:
        raise InputError(f"Run {run} is not one of project {project}'s.")
    return run


def _run(services: Services, project: str, name: int | str) -> records.Run:
    if isinstance(name, int):
        name = services.registry.version(services.projects.require(project), name).require_run()
    return services.runs.get(name)
