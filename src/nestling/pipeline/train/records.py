"""How an execution reads and writes its run's records."""

from nestling.aws.announcer import News
from nestling.core.errors import OvertakenError
from nestling.core.layout import ProjectKeys, RunKeys
from nestling.core.runs import Plan, Result, Run, RunStatus
from nestling.core.steps import Move
from nestling.pipeline.progress import log_changes
from nestling.pipeline.services import Services


def load(services: Services, run_id: str, execution: int) -> Run:
    return _owned(services.runs.get(run_id), execution)


def plan_of(services: Services, run: Run) -> Plan:
    return services.bucket.read(RunKeys(run.id).plan, Plan)


def save(services: Services, run: Run) -> None:
    before = run.steps

    def replace(stored: Run) -> None:
        nonlocal before
        run.revision, before = _owned(stored, run.execution).revision, stored.steps
        for field, value in run:
            setattr(stored, field, value)

    services.runs.update(run.id, replace)
    log_changes(before, run.steps, run.reasons)


def remember_result(services: Services, run: Run) -> None:
    """So that a later run of the same inputs can name this one's verdict."""
    key = ProjectKeys(run.project).result(plan_of(services, run).fingerprint)
    services.bucket.write(key, Result(run=run.id))


def finish(services: Services, run: Run, status: RunStatus, news: News, headline: str) -> Move:
    run.finish(status, run.reasons)
    save(services, run)
    services.announcer.tell(run.project, news, headline, run.reasons)
    return Move(next="Failed" if status == "failed" else "Done")


def fail(services: Services, run: Run, reason: str) -> Move:
    step = run.current or run.steps[-1]
    step.begin()
    run.reasons = [reason]
    return finish(services, run, "failed", "failed", f"Run {run.id} failed in its {step.name} step.")


def _owned(run: Run, execution: int) -> Run:
    if run.status != "running" or run.execution != execution:
        raise OvertakenError(run.id)
    return run
