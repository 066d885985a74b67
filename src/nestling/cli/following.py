"""Following a run or a release to its end, with live progress on stderr."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Group
from rich.live import Live
from rich.text import Text

from nestling.cli.output import Output, status
from nestling.core.history import History
from nestling.core.runs import Run
from nestling.core.steps import Step, Stepped, poll_seconds
from nestling.core.uploads import Upload
from nestling.pipeline.release import decisions
from nestling.pipeline.services import Services
from nestling.pipeline.train import intake

# Past this, an event is taken for lost, and the CLI does what the sweep would do later.
EVENT_PATIENCE_SECONDS = 30
# Where there is no terminal to redraw, a long step says how it is doing this often.
LINE_SECONDS = 15


def step_line(step: Step, doing: str = "") -> Text:
    took = "cached" if step.cached else f"{step.elapsed:.0f} s" if step.started or step.seconds else ""
    word = status(step.status)
    word.pad_right(10 - len(word))
    return Text.assemble(f"  {step.name:<9}", word, f"{took:>7}  ", (doing[:100], "dim"), no_wrap=True)


def await_run(services: Services, upload: Upload) -> Run:
    deadline = time.monotonic() + EVENT_PATIENCE_SECONDS
    while time.monotonic() < deadline:
        if run := services.runs.find(upload.run_id):
            return run
        time.sleep(0.1)
    return intake.on_object(services, upload.key, upload.version_id)


def follow_run(services: Services, run_id: str, out: Output) -> Run:
    out.note(f"Run {run_id}", "bold")
    with _display(services, out) as display:
        while True:
            run = services.runs.get(run_id)
            display(run_id, run)
            if run.status != "running":
                return run
            _pause(run)


def follow_releases(services: Services, project: str, since: int, out: Output) -> History:
    """Until no release is due or under way. `since` counts the releases that had ended before."""
    waiting_from = time.monotonic()
    with _display(services, out) as display:
        while True:
            history = services.projects.history(project)
            for release in history.releases[since:]:
                display(f"release {release.number}", release, f"Releasing version {release.version}")
            if history.active:
                waiting_from = time.monotonic()
            elif history.due() is None:
                return history
            elif time.monotonic() - waiting_from > EVENT_PATIENCE_SECONDS:
                decisions.reconcile(services, project)
            _pause(history.active)


def _pause(work: Stepped | None) -> None:
    running = [step.elapsed for step in work.steps if step.status == "running"] if work else []
    time.sleep(min(poll_seconds(max(running, default=0)) / 4, 10))


@contextmanager
def _display(services: Services, out: Output) -> Iterator[Callable[..., None]]:
    """Ended steps are printed once and for all. The running one is redrawn below them."""
    printed: set[object] = set()
    doing, asked, said = "", 0.0, time.monotonic()

    def display(name: str, work: Stepped, heading: str = "") -> None:
        nonlocal doing, asked, said
        if heading and name not in printed:
            printed.add(name)
            out.note(heading, "bold")
        lines = []
        for step in work.steps:
            ended = (name, step.name, step.status, len(step.jobs))
            if step.status == "running":
                if time.monotonic() - asked > 1:
                    doing, asked = _doing(services, step), time.monotonic()
                lines.append(step_line(step, doing))
            elif step.status != "pending" and ended not in printed:
                printed.add(ended)
                out.stderr.print(step_line(step))
                doing, said = "", time.monotonic()
        live.update(Group(*lines), refresh=True)
        if lines and not out.stderr.is_terminal and time.monotonic() - said > LINE_SECONDS:
            out.stderr.print(*lines, soft_wrap=True)
            said = time.monotonic()

    with Live(console=out.stderr, transient=True, auto_refresh=False, redirect_stdout=False) as live:
        yield display


def _doing(services: Services, step: Step) -> str:
    if step.awaiting_job:
        return "".join(services.jobs.tail(step.jobs[-1], 1)).strip().partition("\n")[0]
    return f"waiting to try again, after {step.setbacks} setbacks" if step.setbacks else ""
