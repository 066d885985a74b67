"""Moving a run on from wherever its record says it is.

Nothing is kept in the execution, so a retry or a recovery is simply a new execution of the same run.
"""

from nestling.core.evaluation import Evaluation
from nestling.core.gate import judge
from nestling.core.layout import ProjectKeys, RunKeys
from nestling.core.runs import Plan, Result, Run
from nestling.core.steps import Move, Step
from nestling.pipeline.job_steps import drive
from nestling.pipeline.release import decisions
from nestling.pipeline.services import Services
from nestling.pipeline.settings_checks import check_settings
from nestling.pipeline.train import records
from nestling.pipeline.train.jobs import jobs_for
from nestling.pipeline.train.plan import make_plan
from nestling.pipeline.train.run_job import RunJob
from nestling.pipeline.train.tuning import Tune


def plan(services: Services, run: Run) -> Move:
    step = run.step("plan")
    if not step.settled:
        step.begin()
        records.save(services, run)
        made = make_plan(services, run)
        check_settings(services, made.settings)
        if made.settings.tuning.trials > 1:
            Tune(services, run, made).check()
        step.end()
        if earlier := None if made.force else _same_as_earlier(services, made):
            return _reuse(services, run, earlier)
        records.save(services, run)
    return Move(next="Advance")


def advance(services: Services, run: Run, error: str | None) -> Move:
    made = services.bucket.read(RunKeys(run.id).plan, Plan)
    jobs, move = jobs_for(made), None
    while move is None:
        step = run.current
        if step and step.name in jobs:
            move = _job_step(jobs[step.name](services, run, made), step, error)
        elif step and step.name == "gate":
            move = _gate(services, run, made)
        else:
            move = Move(next="Gate", passed=True)
        error = None
    records.save(services, run)
    return move


def evaluate_again(run: Run) -> None:
    for name in ("evaluate", "gate", "register"):
        run.step(name).reset()


def _job_step(job: RunJob, step: Step, error: str | None) -> Move | None:
    if not (step.awaiting_job or job.plan.force) and job.is_cached():
        step.end(cached=True)
        return None
    outcome = drive(job.services, step, job.step(), error)
    if isinstance(outcome, Move):
        return outcome
    step.awaiting_job = False
    job.collect(outcome)
    step.end()
    return None


def _gate(services: Services, run: Run, made: Plan) -> Move | None:
    if decisions.observe(services, run.project).baseline() != run.baseline:
        evaluate_again(run)
        return None
    verdict = judge(services.bucket.read(RunKeys(run.id).evaluation, Evaluation), made.settings.gate)
    run.reasons = verdict.reasons
    run.step("gate").begin()
    if verdict.passed:
        run.step("gate").end()
    return Move(next="Gate", passed=verdict.passed)


def _same_as_earlier(services: Services, made: Plan) -> Run | None:
    """A run of the same inputs whose verdict still holds: what it met is still live, or it is live itself."""
    result = services.bucket.find(ProjectKeys(made.project).result(made.fingerprint), Result)
    earlier = result and services.runs.find(result.run)
    if not earlier or earlier.status not in ("registered", "declined"):
        return None
    live = decisions.observe(services, made.project).baseline()
    return earlier if live == earlier.baseline or (live and live == earlier.version) else None


def _reuse(services: Services, run: Run, earlier: Run) -> Move:
    for step in run.steps[1:]:
        step.end("done" if earlier.step(step.name).status == "done" else "skipped", cached=True)
    run.reused, run.version, run.baseline = earlier.id, earlier.version, earlier.baseline
    run.accuracy, run.splits, run.model = earlier.accuracy, earlier.splits, earlier.model
    run.finish(earlier.status, earlier.reasons)
    records.save(services, run)
    return Move(next="Done")
