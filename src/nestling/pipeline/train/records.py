"""How an execution writes its run's record."""

from nestling.aws.announcer import News
from nestling.core.errors import OvertakenError
from nestling.core.runs import Run, RunStatus
from nestling.core.steps import Move
from nestling.pipeline.services import Services


def load(services: Services, run_id: str, execution: int) -> Run:
    return _owned(services.runs.get(run_id), execution)


def save(services: Services, run: Run) -> None:
    def replace(stored: Run) -> None:
        run.revision = _owned(stored, run.execution).revision
        for field, value in run:
            setattr(stored, field, value)

    services.runs.update(run.id, replace)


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
