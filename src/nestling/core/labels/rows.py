"""What every format shares: a row as written, and the ways to refuse a row or a file."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from nestling.core.errors import InputError
from nestling.core.labels.reading import Limits


@dataclass(slots=True)
class Row:
    """A record's fields as written, before any is checked."""

    line: int
    ref: str
    label: str
    attribute: str | None = None
    group: str = ""
    split: str = ""
    confirmed: bool = True


class UnusableRowError(Exception):
    """One row is skipped, for the reason given. The rest of the file is still read."""


@dataclass
class Source:
    """The file being read. It words the errors that refuse it, and gathers warnings."""

    name: str
    attribute: str
    limits: Limits
    warnings: list[str] = field(default_factory=list)
    rows: int = 0

    def count_row(self) -> None:
        self.rows += 1
        if self.rows > self.limits.rows:
            raise InputError(
                f"{self.name} has more than {self.limits.rows:,} rows, which is the limit. Use fewer images."
            )

    def warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)

    def error(self, line: int, message: str) -> InputError:
        return InputError(f"{self.name} line {line}: {message}")

    def too_long(self, line: int) -> InputError:
        return self.error(
            line,
            f"a row is longer than {self.limits.line_length:,} characters, which is the limit. "
            "Put each image on a line of its own, and refer to images instead of embedding them.",
        )

    def wrong_task(self, line: int, found: str) -> InputError:
        return self.error(
            line,
            f"{found}, which is the wrong task: nestling learns one class for each whole image. "
            "Give each image a single class or, if one attribute already does, name it in labels.attribute.",
        )

    def ambiguous(self, line: int, candidates: Iterable[str], why: str = "") -> InputError:
        return self.error(
            line,
            f"the class could be in any of {listed(candidates)}{why}. Set labels.attribute to the right one.",
        )


def quoted(text: str) -> str:
    """The user's text in a message: short, and with control characters escaped."""
    return repr(text if len(text) <= 80 else text[:77] + "...")


def listed(names: Iterable[str], most: int = 12) -> str:
    names = list(names)
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(quoted, names[:most])) + more
