"""How a method reports what it is doing: silently, or on stderr."""

import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Protocol

from rich import progress
from rich.console import Console, ConsoleOptions, Group, RenderableType
from rich.live import Live
from rich.segment import Segment
from rich.text import Text

if TYPE_CHECKING:  # `nestling --help` does not wait for pydantic.
    from nestling.core.runs.steps import Step, Workflow


# Where there is no terminal to redraw, a long step says how it is doing this often.
LINE_SECONDS = 15
# Control characters other than a tab or a line break, and the bytes of a file's name that are no text.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """With an escape in place of each character that a terminal would obey."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


class PlainConsole(Console):
    """Prints users' text as text, with no markup, emoji codes or control characters."""

    def __init__(self, *, stderr: bool = False) -> None:
        super().__init__(markup=False, emoji=False, highlight=False, stderr=stderr, force_jupyter=False)

    def render(self, renderable: RenderableType, options: ConsoleOptions | None = None) -> Iterator[Segment]:
        for segment in super().render(renderable, options):
            # What the terminal's encoding lacks is shown as an escape.
            text = printable(segment.text).encode(self.encoding, "backslashreplace").decode(self.encoding)
            yield segment if segment.control else segment._replace(text=text)


class StepDisplay(Protocol):
    def __call__(self, name: str, work: "Workflow", heading: str = "") -> None: ...


class ProgressReporter:
    """Reports nothing."""

    def note(self, message: str, style: str = "") -> None:
        pass

    @contextmanager
    def status(self, doing: str) -> Iterator[Callable[[str], None]]:
        """Gives a function that changes the words."""
        yield lambda doing: None

    @contextmanager
    def counting(self, doing: str, total: int) -> Iterator[Callable[[], None]]:
        """Gives a function that counts one."""
        yield lambda: None

    @contextmanager
    def steps(self, doing: Callable[["Step"], str]) -> Iterator[StepDisplay]:
        """Gives a function that takes the newest record of a run or a release."""
        yield lambda name, work, heading="": None


class Terminal(ProgressReporter):
    """Reports on stderr, for the command line and for `connect(progress=True)`."""

    def __init__(self) -> None:
        self.console = PlainConsole(stderr=True)

    def note(self, message: str, style: str = "") -> None:
        self.console.print(message, style=style, soft_wrap=True)

    @contextmanager
    def status(self, doing: str) -> Iterator[Callable[[str], None]]:
        with self.console.status(doing) as shown:
            yield shown.update

    @contextmanager
    def counting(self, doing: str, total: int) -> Iterator[Callable[[], None]]:
        with progress.Progress(
            console=self.console, transient=True, disable=not self.console.is_terminal
        ) as bars:
            bar = bars.add_task(doing, total=total)
            yield lambda: bars.advance(bar)

    @contextmanager
    def steps(self, doing: Callable[["Step"], str]) -> Iterator[StepDisplay]:
        """Ended steps are printed once and for all. The running one is redrawn below them."""
        printed: set[object] = set()
        words, asked, said = "", 0.0, time.monotonic()

        def display(name: str, work: "Workflow", heading: str = "") -> None:
            nonlocal words, asked, said
            if heading and name not in printed:
                printed.add(name)
                self.note(heading, "bold")
            lines = []
            for step in work.steps:
                ended = (name, step.name, step.status, len(step.jobs))
                if step.status == "running":
                    if time.monotonic() - asked > 1:
                        words, asked = doing(step), time.monotonic()
                    lines.append(step_line(step.name, step.status, step.elapsed, step.cached, words))
                elif step.status != "pending" and ended not in printed:
                    printed.add(ended)
                    self.console.print(step_line(step.name, step.status, step.elapsed, step.cached))
                    words, said = "", time.monotonic()
            live.update(Group(*lines), refresh=True)
            if lines and not self.console.is_terminal and time.monotonic() - said > LINE_SECONDS:
                self.console.print(*lines, soft_wrap=True)
                said = time.monotonic()

        with Live(console=self.console, transient=True, auto_refresh=False, redirect_stdout=False) as live:
            yield display


def step_line(name: str, state: str, seconds: float, cached: bool, doing: str = "") -> Text:
    took = (
        "cached" if cached else f"{seconds:.0f} s" if seconds or state not in ("pending", "skipped") else ""
    )
    word = status(state)
    word.pad_right(10 - len(word))
    return Text.assemble(f"  {name:<10}", word, f"{took:>7}  ", (doing[:100], "dim"), no_wrap=True)


def status(word: str) -> Text:
    colours = {
        "green": ("done", "registered", "approved", "live"),
        "red": ("failed", "rejected", "rolled back"),
        "yellow": ("declined", "cancelled", "superseded"),
        "cyan": ("running",),
    }
    return Text(word, next((colour for colour, words in colours.items() if word in words), "dim"))


def bullets(lines: Iterable[str]) -> list[str]:
    return ["- " + line.replace("\n", "\n  ") for line in lines]
