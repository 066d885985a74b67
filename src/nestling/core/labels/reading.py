"""What a reader gives, what it may read, and the ways in which it refuses a row or a file."""

import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Literal, Self

from nestling.core.dataset.examples import Example
from nestling.core.dataset.rows import DataReport, Problem
from nestling.core.dataset.splits import SPLITS, SplitName
from nestling.core.errors import InputError
from nestling.core.settings.schema import LabelSettings
from nestling.core.tasks import TaskName

Role = Literal["image", "class", "tag", "group", "split", "confirmed", "filter", "ignored"]

# What `label` and `suggest` write beside each image's label.
_OUR_COLUMNS = {
    "confidence",
    "unknown",
    "error",
    "file",
    "review",
    "reason",
    "group",
    "split",
    "anomaly_score",
}


@dataclass(frozen=True, slots=True)
class Skipped:
    """A row that gives no example."""

    line: int
    reason: str
    harmless: bool = False
    """No labelled image is lost, as with a repeated row, so `dataset.max_bad_share` does not count it."""


@dataclass(frozen=True, slots=True)
class PassedOver:
    """A file of a folder that gives no example. `path` starts from that folder."""

    path: str
    reason: str


@dataclass(frozen=True, slots=True)
class Reading:
    """The examples of a source, with what was skipped and how each column was used.

    `attribute` is the column or key that held the classes, if there was just one.
    """

    examples: list[Example]
    skipped: list[Skipped]
    warnings: list[str]
    attribute: str | None
    task: TaskName = "single-label"
    columns: dict[str, Role] = field(default_factory=dict)
    """What each column, or JSON key, was taken for."""
    files: list[str] = field(default_factory=list)
    """The label files, and maps of class names, that were read."""
    passed_over: list[PassedOver] = field(default_factory=list)
    missing: list[Example] = field(default_factory=list)
    """The examples whose local file does not exist."""

    @property
    def classes(self) -> dict[str, int]:
        """How many images have each class, or each tag."""
        return dict(sorted(Counter(name for example in self.examples for name in example.labels).items()))

    @property
    def splits(self) -> dict[SplitName, int]:
        """How many images the source itself puts in each split."""
        counts = Counter(example.split for example in self.examples)
        return {split: counts[split] for split in SPLITS if counts[split]}

    def report(self, name: str) -> DataReport:
        """The warnings, the skipped rows and the files passed over, as the start of a data report."""
        report = DataReport(images=len(self.examples), warnings=list(self.warnings))
        report.add(
            Problem(kind="ignored" if s.harmless else "skipped", manifest=name, line=s.line, message=s.reason)
            for s in self.skipped
        )
        told = {row.reason for row in self.skipped}  # A class folder's files are its rows too.
        if files := [f.path for f in self.passed_over if f"{quoted(f.path)} {f.reason}" not in told]:
            report.warnings.append(f"These files of {name} were passed over: {listed(files)}.")
        return report


@dataclass(frozen=True, slots=True)
class Limits:
    """Bounds on a source, which together bound the reader's memory. Lengths are in characters."""

    rows: int = 1_000_000
    line_length: int = 1_000_000
    classes: int = 1_000
    columns: int = 2_000
    name_length: int = 256
    document_length: int = 50_000_000
    table_bytes: int = 500_000_000
    files: int = 2_000_000
    depth: int = 100
    unpacked_bytes: int = 100 * 10**9
    kept_columns: int = 20
    kept_length: int = 200
    kept_values: int = 100_000
    """A column with more distinct values than this is not kept with the examples."""


LIMITS = Limits()


def task_of(example: Example) -> TaskName:
    return "single-label" if example.tags is None else "multi-label"


@dataclass(slots=True)
class RawRow:
    """A record's fields as written, before any is checked. `ref` is the image as the file names it."""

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
    columns: Mapping[str, str] = field(default_factory=dict)
    """The cells that are not its image, label, split or confirmation."""


class UnusableRowError(Exception):
    """One row is skipped, for the reason given. The rest of the file is still read."""


class NoLabelsError(InputError):
    """The file gives no class to any whole image, so a folder that holds it can be read without it."""


class WrongTaskError(NoLabelsError):
    """The file holds boxes, masks or other shapes."""


class HarmlessTableError(NoLabelsError):
    """The table holds only such things as credits, sizes and dates."""


class UnsettledError(InputError):
    """The source could mean two things. The message ends with a line of settings that chooses one."""


@dataclass
class LabelSource:
    """The file or folder being read: its settings, its columns' roles and its warnings.

    Its methods word the errors that refuse it.
    """

    name: str
    settings: LabelSettings
    limits: Limits
    can_search: bool = False
    """Whether the files around this one can be listed, to find an image from its id."""
    columns: dict[str, Role] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    rows: int = 0
    stored: bool = False
    """A project has accepted this file already, so nothing is asked and its names stay as written."""
    used: set[tuple[str, str]] = field(default_factory=set)
    """Each setting that has had an effect, with the entry that had it."""
    finds: Callable[[list[str], bool], bool] = lambda refs, search: False
    """Whether most of a few references lead to files, as they are written or after a search."""
    guessed: str = ""
    """The column that is taken for the labels only because no other is left."""

    @property
    def is_ours(self) -> bool:
        """Whether it has only the columns that nestling writes, which read alike under any settings."""
        others = (name.removeprefix("nestling-") for name, role in self.columns.items() if role == "ignored")
        return "source-ref" in self.columns and _OUR_COLUMNS.issuperset(others)

    def names(self, setting: str, name: str) -> bool:
        """Whether an entry of a setting, in which `*` stands for any text, is this name."""
        name = name.strip().casefold()
        entries = self.settings.entries(setting)
        found = [e for e in entries if e.casefold() == name or ("*" in e and fnmatchcase(name, e.casefold()))]
        self.used.update((setting, entry) for entry in found)
        return bool(found)

    def require_effect(self) -> None:
        """Refuses a setting that changed nothing, as whoever gave it believes that it did."""
        for setting, entry in [] if self.stored or self.is_ours else self.settings.given():
            if (setting, entry) not in self.used:
                found = f" Its columns are {listed(self.columns)}." if self.columns else ""
                raise InputError(
                    f"labels.{setting} is {quoted(entry)}, which has no effect on {self.name}. "
                    f"Correct the setting, or leave it empty.{found}"
                )

    def use(self, setting: str) -> None:
        self.used.update(pair for pair in self.settings.given() if pair[0] == setting)

    def question(
        self, message: str, kind: type[InputError] = UnsettledError, /, **settings: str
    ) -> InputError:
        """A refusal that ends with the settings for the likeliest reading."""
        for name in settings.keys() & {"ignore", "where"}:
            settings[name] = ",".join([*self.settings.entries(name), settings[name]])
        line = " ".join(f"--set {shlex.quote(f'labels.{name}={value}')}" for name, value in settings.items())
        shown = "".join(letter if letter.isprintable() else "*" for letter in line)
        return kind(f"{message}\nSuggested settings: {shown}")

    def require_few_columns(self, line: int, count: int) -> None:
        if count > self.limits.columns:
            raise self.error(
                line, f"there are more than {self.limits.columns:,} columns, which is the limit."
            )

    @property
    def attribute(self) -> str:
        return self.settings.attribute.strip()

    @property
    def wants_tags(self) -> bool:
        task = self.settings.task
        return task == "multi-label" or (task == "auto" and bool(self.settings.separator))

    def note(self, column: str, role: Role) -> None:
        """Records a column's role. A column that any row uses is not an ignored one."""
        if self.columns.get(column, "ignored") == "ignored" and len(self.columns) < self.limits.columns:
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

    def warn_of_guess(self, attribute: str) -> None:
        self.guessed = attribute
        self.warn(f"The classes are read from {quoted(attribute)}, as nothing else could hold them.")

    def with_settings(self, **changes: str) -> Self:
        return replace(self, settings=self.settings.model_copy(update=changes))

    def error(self, line: int, message: str, **settings: str) -> InputError:
        message = f"{self.name} line {max(line, 1)}: {message}"
        return self.question(message, UnsettledError, **settings) if settings else InputError(message)

    def no_labels(self, line: int, message: str) -> InputError:
        return NoLabelsError(f"{self.name} line {line}: {message}")

    def too_long(self, line: int) -> InputError:
        return self.error(
            line,
            f"a row is longer than {self.limits.line_length:,} characters, which is the limit. "
            "Put each image on a line of its own, and refer to images instead of embedding them.",
        )

    def wrong_task(self, line: int, found: str) -> InputError:
        return WrongTaskError(
            f"{self.name} line {line}: {found}, which is the wrong task: nestling learns classes or tags for "
            "whole images. Give each image those or, if one attribute does, name it in labels.attribute."
        )

    def ambiguous(self, line: int, names: Iterable[str], why: str = "", *, likeliest: str = "") -> InputError:
        """`likeliest` is given for a table, whose tags may lie in several columns."""
        names = list(names)
        several = ", or to several that are tags, with commas between them" if likeliest else ""
        message = f"the class could be in any of {listed(names)}{why}. Set labels.attribute to the right one"
        return self.error(line, f"{message}{several}.", attribute=likeliest or names[-1])


def quoted(text: str) -> str:
    """The user's text in a message: short, and with control characters escaped."""
    return repr(text if len(text) <= 80 else text[:77] + "...")


def listed(names: Iterable[str], most: int = 12) -> str:
    names = list(names)
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(quoted, names[:most])) + more
