"""Gate: judge the evaluation, and end the run if the model is declined."""

from dataclasses import replace

from nestling.core.gate.verdict import judge
from nestling.core.history import History
from nestling.core.runs.run import Run
from nestling.core.runs.steps import ADVANCE, Failure, Move
from nestling.core.storage.layout import RunKeys
from nestling.core.tasks import TASKS
from nestling.pipeline.release import decisions
from nestling.pipeline.services import Services
from nestling.pipeline.train import records


def take(services: Services, run: Run, caught: Failure | None) -> Move:
    history = decisions.observe(services, run.project)
    if not run.has_met(history):
        return evaluate_again(services, run)
    evaluation = services.bucket.read(RunKeys(run.id).evaluation, TASKS[run.task].evaluation)
    verdict = judge(evaluation, records.plan_of(services, run).settings.gate)
    if evaluation.comparison is None and (hold := _uncompared(history)):
        verdict = replace(verdict, holds=(hold, *verdict.holds))
    run.reasons, run.held = verdict.reasons, list(verdict.holds)
    run.step("gate").begin()
    if verdict.passed:
        run.step("gate").end()
    records.save(services, run)
    return Move(next="Gate", passed=verdict.passed)


def _uncompared(history: History) -> str | None:
    """Nothing shows that the candidate is as good as what it would displace, so a person must decide."""
    if live := history.baseline():
        which = f"{live}, whose run or model has been deleted or damaged"
    elif history.live:
        which = f"{history.live.version}, which has been deleted from the registry"
    else:
        return None
    return f"It needs a person's approval, as it could not be compared with live version {which}."


def evaluate_again(services: Services, run: Run) -> Move:
    """For a run whose live version has changed since it was compared."""
    for name in ("evaluate", "gate", "register"):
        run.step(name).reset()
    records.save(services, run)
    return ADVANCE


def decline(services: Services, run: Run) -> Move:
    run.step("gate").end()
    run.step("register").end("skipped")
    records.remember_result(services, run)
    return records.finish(services, run, "declined", "declined", f"The gate declined run {run.id}.")
