"""The rows that Plan hands to the jobs, and the report on those that are unusable or in doubt."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import BaseModel, Field, computed_field

from nestling.core.dataset.examples import Example
from nestling.core.dataset.splits import UNLESS_NONE, Span
from nestling.core.errors import InputError
from nestling.core.storage.documents import Document
from nestling.core.storage.layout import is_uploaded_image
from nestling.core.wording import counted

MAX_LISTED = 10_000
UNUSABLE = ("skipped", "missing", "denied", "unreadable")


@dataclass(slots=True, kw_only=True)
class Row(Example):
    """An example as a run stores it, with the manifest that lists it and the version of its image."""

    manifest: str
    age: int = 0
    """0 for the run's own upload, and higher for older ones."""
    etag: str = ""
    listed_as: Annotated[tuple[str, ...] | None, UNLESS_NONE] = None
    """The labels that its manifest gives it, where a person has edited the image."""

    @classmethod
    def of(cls, example: Example, manifest: str) -> Self:
        return cls(**{name: getattr(example, name) for name in Example.__match_args__}, manifest=manifest)

    @property
    def place(self) -> str:
        return f"{self.manifest} line {self.line}"

    def precedence(self) -> tuple[bool, int]:
        """Of two labels for an image the lower wins: a person's over a model's, and then the newer."""
        return not self.confirmed, self.age

    def problem(self, kind: str, message: str) -> "Problem":
        return Problem(kind=kind, manifest=self.manifest, line=self.line, uri=self.uri, message=message)


class Changes(BaseModel):
    """How many images a run's dataset has gained, lost and relabelled."""

    added: int = 0
    removed: int = 0
    relabelled: int = 0
    since: str | None = None
    """The run that it is compared with. None for a project's first."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def summary(self) -> str:
        counts = f"{self.added:,} added, {self.removed:,} removed, {self.relabelled:,} relabelled"
        return f"Images since run {self.since}: {counts}." if self.since else f"Images: {counts}."


class Problem(BaseModel):
    kind: str
    manifest: str
    line: int
    uri: str | None = None
    message: str

    def __str__(self) -> str:
        return f"{self.manifest} line {self.line}: {f'{self.uri}: ' if self.uri else ''}{self.message}"


class Suspect(BaseModel):
    """An image that the label audit doubts. An outlier has no suggested class.

    With `tags`, `suggested` is the tag in doubt, which the image should lose if it has it, and else gain.
    """

    uri: str
    manifest: str
    line: int
    label: str
    suggested: str | None = None
    score: float
    """The suggested class's out-of-fold probability, or an outlier's distance from its neighbours."""
    pixels: Span
    thumbnail: Span
    tags: Annotated[list[str] | None, UNLESS_NONE] = None
    etag: str = ""

    @property
    def labels(self) -> list[str]:
        return [self.label] if self.tags is None else self.tags


class DataReport(Document):
    images: int = 0
    """Labelled images that the run was asked to use."""
    counts: dict[str, int] = Field(default_factory=dict)
    problems: list[Problem] = Field(default_factory=list)
    """Up to MAX_LISTED of each kind; `counts` has the totals."""
    suspects: list[Suspect] = Field(default_factory=list)
    outliers: list[Suspect] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)
    """What concerns the whole dataset, and no one row."""

    @property
    def other_outliers(self) -> list[Suspect]:
        """Those whose labels are not in doubt too, so that a reviewer meets each image once."""
        doubted = {image.uri for image in self.suspects}
        return [image for image in self.outliers if image.uri not in doubted]

    def add(self, problems: Iterable[Problem]) -> None:
        counts = Counter(self.counts)
        for problem in problems:
            counts[problem.kind] += 1
            if counts[problem.kind] <= MAX_LISTED:
                self.problems.append(problem)
        self.counts = dict(counts)

    def include(self, other: "DataReport") -> None:
        """Adds another report's problems, with those that it only counted."""
        totals = Counter(self.counts) + Counter(other.counts)
        self.add(other.problems)
        self.counts = dict(totals)

    def summary(self, only: str | None = None) -> list[str]:
        """The warnings, and one line for each kind of problem, or `only` for one, with its first case."""
        first = {problem.kind: problem for problem in reversed(self.problems)}
        return self.warnings + [
            f"{kind.replace('_', ' ').capitalize()} ({count} in the data report): {first[kind]}"
            for kind, count in self.counts.items()
            if only in (None, kind)
        ]

    def check(self, max_bad_share: float) -> None:
        """Refuses the data if too many of its rows were skipped, or name an image that cannot be used."""
        bad = sum(self.counts.get(kind, 0) for kind in UNUSABLE)
        total = self.images + self.counts.get("skipped", 0)
        if bad and (bad == total or bad / total > max_bad_share):
            problems = [problem for problem in self.problems if problem.kind in UNUSABLE]
            again = "upload the manifest again"
            if any(p.kind == "skipped" or is_uploaded_image(p.uri or "") for p in problems):
                again = "use `nestling run` again. A retry uploads nothing, so it would not see your changes"
            raise InputError(
                f"{bad} of {counted(total, 'image')} ({bad / total:.1%}) cannot be used, and "
                f"dataset.max_bad_share allows {max_bad_share:.1%}. Mend or remove them, then {again}.\n"
                + "\n".join(map(str, problems[:3]))
            )


def access_denied(bucket: str) -> str:
    return (
        f"the stack may not read it. Add {bucket} to the stack's ImageBuckets parameter and deploy again; "
        "if another account owns the bucket, its policy must allow the stack's roles too."
    )
