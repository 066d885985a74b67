"""How a use case tells what it is doing. This one tells nobody; `terminal.Terminal` prints."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:  # `nestling --help` does not wait for pydantic.
    from nestling.core.runs.steps import Step, Stepped


class Display(Protocol):
    def __call__(self, name: str, work: "Stepped", heading: str = "") -> None: ...


class Progress:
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
    def steps(self, doing: Callable[["Step"], str]) -> Iterator[Display]:
        """Gives a function that takes the newest record of a run or a release."""
        yield lambda name, work, heading="": None


def bullets(lines: Iterable[str]) -> list[str]:
    return ["- " + line.replace("\n", "\n  ") for line in lines]
