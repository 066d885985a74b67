"""A run as it happens: its steps, and what their jobs print."""

from nestling.core.errors import NotFoundError
from nestling.core.runs import Run
from nestling.pipeline.services import Services
from nestling.pipeline.views import View, run_view

LOG_LINES = 400
LOG_LINE_LENGTH = 1000
LOG_ATTEMPTS = 2


def run_detail(services: Services, run: Run) -> View:
    step = run.current
    doing = "".join(services.jobs.tail(step.jobs[-1], 1)) if step and step.awaiting_job else ""
    return run_view(run) | {"doing": doing[:LOG_LINE_LENGTH]}


def step_log(services: Services, run: Run, name: str) -> View:
    """The end of what a step's last attempts printed. The limits keep it within one response."""
    names = [step.name for step in run.steps]
    if name not in names:
        raise NotFoundError(f"A run has no step {name!r}. The steps are {', '.join(names)}.")
    step = run.step(name)
    jobs = [
        {
            "job": job.name,
            "lines": [line[:LOG_LINE_LENGTH] for line in services.jobs.tail(job, LOG_LINES)],
        }
        for job in step.jobs[-LOG_ATTEMPTS:]
    ]
    return {"step": name, "status": step.status, "most_lines": LOG_LINES, "jobs": jobs}
