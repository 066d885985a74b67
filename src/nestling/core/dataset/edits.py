"""People's edits to a project's dataset, and the rule that lays them over its manifests.

An edit follows an image's bytes. Plan knows those by their ETag, and Split by their SHA-256. The two differ
only for the same bytes under another ETag, as after a multipart upload or with KMS, and Split notes each such
case that matters in `KnownHashes`, for later plans.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field, field_validator

from nestling.core.dataset.renames import renamed
from nestling.core.dataset.rows import DataReport, Row
from nestling.core.dataset.splits import SplitName
from nestling.core.storage import formats
from nestling.core.storage.documents import Document
from nestling.core.wording import quote_names

Labels = tuple[str, ...]
EditKind = Literal["label", "drop", "confirm"]
OVERRULED = "overruled_edit"


@dataclass(slots=True, kw_only=True)
class Edit:
    """A person's word on one image."""

    kind: EditKind
    uri: str
    etags: tuple[str, ...]
    """Those that the image's bytes are known to have had. There is at least one."""
    sha256: str = ""
    """Empty if nothing had read the image."""
    labels: Labels = ()
    """Its class, or all its tags, sorted. Empty for a drop."""
    was: tuple[Labels, ...] = ()
    """Everything that had been said of the image before. A manifest that repeats one says nothing new."""
    by: str
    time: datetime
    adds: bool = False
    """Whether the image is in the dataset even if no manifest lists it, as one from the queue is."""
    split: SplitName | None = None
    """The split that an added image asks for."""

    def following(self, earlier: "Edit") -> "Edit":
        """This edit, with all that an earlier one knew of the same image."""
        said = () if earlier.kind == "drop" else (earlier.labels,)
        return replace(
            self,
            etags=tuple(dict.fromkeys((*self.etags, *earlier.etags))),
            sha256=self.sha256 or earlier.sha256,
            was=tuple(dict.fromkeys((*earlier.was, *said, *self.was))),
            adds=self.adds or earlier.adds,
            split=earlier.split or self.split,
        )

    def renamed(self, renames: Mapping[str, str]) -> "Edit":
        def new(labels: Labels) -> Labels:
            return tuple(sorted({renamed(name, renames) for name in labels}))

        return replace(self, labels=new(self.labels), was=tuple(map(new, self.was))) if renames else self

    def yields_to(self, row: Row, uploaded: datetime) -> bool:
        """Whether a person said something new of the image, in a manifest that came after the edit."""
        agrees = self.kind != "drop" and row.labels == self.labels
        if agrees or not row.confirmed or row.labels in self.was:
            return False
        return uploaded >= self.time.replace(microsecond=0)  # S3's times are whole seconds.

    def __str__(self) -> str:
        labels = quote_names(self.labels) or "no tags"
        done = {"label": f"gave it {labels}", "confirm": f"confirmed {labels}", "drop": "dropped it"}
        return f"{self.by} {done[self.kind]} on {self.time:%Y-%m-%d}"


class KnownHashes(Document):
    """`hashes.json`: the images whose ETag alone would hide that they are copies, or are edited."""

    by_etag: dict[str, str] = Field(default_factory=dict)


class Edits:
    """The edit that stands for each image, which is its newest."""

    def __init__(self, edits: Iterable[Edit], hashes: Mapping[str, str] | None = None) -> None:
        """`edits` come oldest first. `hashes` gives the SHA-256 of some ETags."""
        self._hashes = hashes or {}
        self._by_bytes: dict[str, Edit] = {}
        self._all: list[Edit] = []
        for edit in edits:
            self.add(edit)

    def add(self, edit: Edit) -> None:
        self._all.append(edit)
        for name in (*edit.etags, edit.sha256) if edit.sha256 else edit.etags:
            self._by_bytes[name] = edit

    def find(self, etag: str, sha256: str = "") -> Edit | None:
        return self._by_bytes.get(sha256 or self._hashes.get(etag, "")) or self._by_bytes.get(etag)

    @property
    def standing(self) -> list[Edit]:
        """Oldest first."""
        return [edit for edit in self._all if self.find(edit.etags[0], edit.sha256) is edit]


def edited(row: Row, edit: Edit, uploaded: datetime, report: DataReport) -> Row | None:
    """The row as the edit leaves it, or None if it is dropped. `uploaded` is when its manifest came."""
    if edit.yields_to(row, uploaded):
        message = (
            f"{edit}, but this later manifest says {quote_names(row.labels) or 'no tags'}, and the manifest "
            "wins. Correct it again, or forget the edit with `nestling correct --undo`."
        )
        report.add([row.problem(OVERRULED, message)])
        return row
    if edit.kind == "drop":
        return None
    changed = row.relabelled(edit.labels)
    changed.confirmed, changed.listed_as = True, row.labels
    return changed


class EditLog(BaseModel):
    """`edits.json.gz`: a project's edits, oldest first. Undoing one takes it out.

    It is no `Document`, whose hook for migrations makes 100,000 edits nearly four times as slow to read.
    """

    format: int = 1
    edits: list[Edit] = Field(default_factory=list)
    migrated: list[str] = Field(default_factory=list)
    """The keys of the manifests that an earlier release wrote for its corrections, which are edits here."""

    @field_validator("format")
    @classmethod
    def _refuse_a_newer(cls, stored: int) -> int:
        formats.migrations_since(cls, stored)
        return stored

    def add(self, edits: Iterable[Edit]) -> None:
        """An edit that is there already is not added again, as a write whose answer was lost is repeated."""
        standing, there = Edits(self.edits), {(e.time, e.by, e.uri, e.kind, e.labels) for e in self.edits}
        for edit in edits:
            if (edit.time, edit.by, edit.uri, edit.kind, edit.labels) not in there:
                earlier = standing.find(edit.etags[0], edit.sha256)
                self.edits.append(edit.following(earlier) if earlier else edit)
                standing.add(self.edits[-1])

    def remove(self, edits: Collection[Edit]) -> None:
        times = {edit.time for edit in edits}
        self.edits = [edit for edit in self.edits if not (edit.time in times and edit in edits)]
