"""What every format shares: a row as written, and the ways to refuse a row or a file."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from nestling.core.errors import InputError
from nestling.core.labels.reading import Limits, Role
from nestling.core.settings.schema import Labels

_MOST_COLUMNS_SHOWN = 2_000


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
    tags: tuple[str, ...] | None = None
    """In place of `label`, where the record holds a list."""
    free_text: bool = False
    """The label was typed into a cell, so it may be several tags, or be empty to say that there is none."""
    multi_label: bool = False
    """The record itself says that its task is multi-label."""


class UnusableRowError(Exception):
    """One row is skipped, for the reason given. The rest of the file is still read."""


class NoLabelsError(InputError):
    """The file gives no class to any whole image, so a folder that holds it can be read without it."""


@dataclass
class Source:
    """The file being read. It words the errors that refuse it, and gathers warnings."""

    name: str
    settings: Labels
    limits: Limits
    can_search: bool = False
    """Whether the files around this one can be listed, to find an image from its id."""
    columns: dict[str, Role] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    rows: int = 0

    @property
    def attribute(self) -> str:
        return self.settings.attribute.strip()

    @property
    def wants_tags(self) -> bool:
        task = self.settings.task
        return task == "multi-label" or (task == "auto" and bool(self.settings.separator))

    def note(self, column: str, role: Role) -> None:
        """A column that any row uses is not an ignored one."""
        if self.columns.get(column, "ignored") == "ignored" and len(self.columns) < _MOST_COLUMNS_SHOWN:
            self.columns[column[: self.limits.name_length]] = role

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

    def no_labels(self, line: int, message: str) -> InputError:
        return NoLabelsError(f"{self.name} line {line}: {message}")

    def too_long(self, line: int) -> InputError:
        return self.error(
            line,
            f"a row is longer than {self.limits.line_length:,} characters, which is the limit. "
            "Put each image on a line of its own, and refer to images instead of embedding them.",
        )

    def wrong_task(self, line: int, found: str) -> InputError:
        return self.no_labels(
            line,
            f"{found}, which is the wrong task: nestling learns classes or tags for whole images. "
            "Give each image those or, if one attribute already does, name it in labels.attribute.",
        )

    def ambiguous(self, line: int, names: Iterable[str], why: str = "", *, tags: bool = False) -> InputError:
        several = ", or to several that are tags, with commas between them" if tags else ""
        return self.error(
            line,
            f"the class could be in any of {listed(names)}{why}. "
            f"Set labels.attribute to the right one{several}.",
        )


def quoted(text: str) -> str:
    """The user's text in a message: short, and with control characters escaped."""
    return repr(text if len(text) <= 80 else text[:77] + "...")


def listed(names: Iterable[str], most: int = 12) -> str:
    names = list(names)
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(quoted, names[:most])) + more
