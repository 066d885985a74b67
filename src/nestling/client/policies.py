"""Trying a policy on a model's held-out answers, and making a version that has it."""

from nestling.client import runs
from nestling.client.arguments import Overrides, read_settings, version_number
from nestling.client.following import await_run
from nestling.client.link import Link
from nestling.core.errors import InputError
from nestling.core.gate.statistics import Estimate
from nestling.core.models.policy import Promise
from nestling.core.results import Result
from nestling.core.runs import run as records
from nestling.core.settings import flatten
from nestling.core.settings.decision import Decision
from nestling.core.storage.names import project_of
from nestling.pipeline.review.views import Run
from nestling.pipeline.services import Services
from nestling.pipeline.train import policies
from nestling.pipeline.train.records import plan_of

ModelName = int | Run | str | None
"""A version's number, or a run or its id, since a declined run has no version."""


class Point(Result):
    """One setting of the cost of a miss, or of the precision."""

    miss_cost: float | None = None
    min_precision: float | None = None
    missed: int
    false_alarms: int
    review: int
    review_share: float


class TradeOff(Result):
    """Every figure is from held-out answers, and none from the test images."""

    BRIEF = ("images", "looking_for", "missed", "false_alarms", "review", "cost", "constant_cost", "refusal")
    run: str
    decision: Decision
    images: int
    families: int
    looking_for: str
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
    promises: list[Promise]
    refusal: str | None
    by_cost: list[Point]
    by_precision: list[Point]


def trade_off(
    link: Link, project: str, model: ModelName, settings: Overrides, reset: bool, label: str | None
) -> TradeOff:
    # They need SciPy, which no other command should wait for.
    from nestling.analysis.thresholds.costs import Focus
    from nestling.reports import trade_offs

    changes, name = read_settings(settings), _name(project, model)
    if strange := [key for key in flatten(changes) if not key.startswith(("decision.", "format"))]:
        raise InputError(f"{strange[0]} does nothing here. A trade-off takes only the decision settings.")
    services = link.open()
    run = policies.judged_run(services, _run(services, project, name))
    decision = policies.changed(plan_of(services, run).settings.decision, changes, reset=reset)
    held = trade_offs.read_held_out(services.bucket, run.id)
    found = trade_offs.TradeOff.of(held, decision, None if label is None else Focus(label))
    return TradeOff(run=run.id, **found.view())


def policy(link: Link, project: str, model: ModelName, settings: Overrides, reset: bool, wait: bool) -> Run:
    changes, name = policies.only_judging(read_settings(settings)), _name(project, model)
    if not (changes or reset):
        raise InputError("Say what to change, such as decision.min_precision=0.98, or give --reset.")
    services = link.open()
    run = policies.judged_run(services, _run(services, project, name))
    decision = policies.changed(plan_of(services, run).settings.decision, changes, reset=reset)
    upload = policies.upload(services, run, decision, changes)
    return runs.conclude(services, await_run(services, upload), wait, link.progress)


def _name(project: str, model: ModelName) -> int | str:
    if not isinstance(model, Run | str):
        return version_number(model)
    if isinstance(model, str) and model.isdecimal():
        return int(model)
    if project_of(run := runs.run_id(model)) != project:
        raise InputError(f"Run {run} is not one of project {project}'s.")
    return run


def _run(services: Services, project: str, name: int | str) -> records.Run:
    if isinstance(name, int):
        name = services.registry.version(services.projects.require(project), name).require_run()
    return services.runs.get(name)
