"""A run as it happens: its steps, and what their jobs print."""

from concurrent.futures import ThreadPoolExecutor

from nestling.core.errors import NotFoundError
from nestling.core.runs.run import Run
from nestling.core.runs.steps import JobRef
from nestling.pipeline.review import views
from nestling.pipeline.review.views import View
from nestling.pipeline.services import Services

LOG_LINES = 400
LOG_LINE_LENGTH = 1000
LOG_ATTEMPTS = 2
LOG_TRIALS = 30
TRIAL_LINES = 100


def run_detail(services: Services, run: Run) -> View:
    step = run.current
    doing = services.jobs.doing(step.jobs[-1]) if step and step.awaiting_job else ""
    return views.Run.of(run).to_dict() | {"doing": doing[:LOG_LINE_LENGTH]}


def step_log(services: Services, run: Run, name: str) -> View:
    """The end of what a step's last attempts printed. The limits keep it within one response."""
    names = [step.name for step in run.steps]
    if name not in names:
        raise NotFoundError(f"A run has no step {name!r}. The steps are {', '.join(names)}.")
    step = run.step(name)

    def tail(job: JobRef, lines: int) -> View:
        return {"job": job.name, "lines": [line[:LOG_LINE_LENGTH] for line in services.jobs.tail(job, lines)]}

    trials = services.jobs.trials(step.jobs[-1]) if step.jobs else []
    with ThreadPoolExecutor(4) as pool:
        shown = list(pool.map(lambda trial: tail(trial, TRIAL_LINES), trials[-LOG_TRIALS:]))
    return {
        "step": name,
        "status": step.status,
        "most_lines": LOG_LINES,
        "jobs": [tail(job, LOG_LINES) for job in step.jobs[-LOG_ATTEMPTS:]],
        "trials": {"items": shown, "total": len(trials), "most_lines": TRIAL_LINES},
    }
