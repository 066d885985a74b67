"""Gate: judge the evaluation, and end the run if the model is declined."""

from nestling.core.failures import Failure
from nestling.core.gate import judge
from nestling.core.layout import RunKeys
from nestling.core.runs import Run
from nestling.core.steps import ADVANCE, Move
from nestling.core.tasks import TASKS
from nestling.pipeline.release import decisions
from nestling.pipeline.services import Services
from nestling.pipeline.train import records


def take(services: Services, run: Run, caught: Failure | None) -> Move:
    if decisions.observe(services, run.project).baseline() != run.baseline:
        return evaluate_again(services, run)
    evaluation = services.bucket.read(RunKeys(run.id).evaluation, TASKS[run.task].evaluation)
    verdict = judge(evaluation, records.plan_of(services, run).settings.gate)
    run.reasons, run.held = verdict.reasons, list(verdict.holds)
    run.step("gate").begin()
    if verdict.passed:
        run.step("gate").end()
    records.save(services, run)
    return Move(next="Gate", passed=verdict.passed)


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
