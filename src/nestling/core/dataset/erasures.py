"""What is kept of erased images: their hashes, so that they are never used again, and a receipt."""

from datetime import datetime

from pydantic import Field

from nestling.core.dataset.rows import DataReport, Problem, Row
from nestling.core.errors import ConflictError
from nestling.core.runs.run import Run
from nestling.core.storage.archives import digest
from nestling.core.storage.documents import Document, now

# What stands in a text, and in the folder of an upload, where an erased image's name would be.
PLACEHOLDER = "erased-image"


class ErasedImages(Document):
    """`erased.json`: all that a project has ever erased."""

    hashes: set[str] = Field(default_factory=set)
    """The SHA-256 of each image's bytes."""
    etags: set[str] = Field(default_factory=set)
    uri_digests: set[str] = Field(default_factory=set)
    runs: set[str] = Field(default_factory=set)
    """Those whose version learnt from any of the images."""

    def covers(self, row: Row) -> bool:
        """Whether Plan can tell that a row's image is erased. A name counts only if it holds nothing else."""
        if row.etag:
            return row.etag in self.etags
        return f"/{PLACEHOLDER}/" in row.uri or digest(row.uri) in self.uri_digests

    def leave_out(self, rows: list[Row], report: DataReport) -> list[Row]:
        """The other rows, which must have their ETags. The erased ones are added to `report`."""
        if not (self.hashes or self.etags):
            return rows
        report.add(erased_problem(row) for row in rows if self.covers(row))
        return [row for row in rows if not self.covers(row)]

    def affects(self, run: Run) -> bool:
        """Whether the run's model learnt from erased images."""
        return not self.runs.isdisjoint({run.id, run.trainer, run.reused})

    def require_unaffected(self, run: Run, action: str) -> None:
        """Refuse to pass on a model that learnt from erased images. `action` is such as "exported"."""
        if self.affects(run):
            raise ConflictError(
                f"Version {run.version} learnt from images that have been erased, so it cannot be {action}. "
                f"`nestling run --project {run.project}` trains a version without them."
            )


def erased_problem(row: Row) -> Problem:
    """Tells of an erased image that a manifest lists again, by its line and without its name."""
    message = "this image was erased, so it is left out. Remove it from your label file and your own storage."
    return Problem(kind="erased", manifest=row.manifest, line=row.line, message=message)


class Receipt(Document):
    """The record of one erasure. It holds no image's name."""

    project: str
    by: str
    started: datetime = Field(default_factory=now)
    finished: datetime | None = None
    whole_project: bool = False
    selection: str = ""
    """A digest of how the images were chosen, by which a repeated command is told from a mistyped one."""
    hashes: list[str] = Field(default_factory=list)
    versions: list[int] = Field(default_factory=list)
    """Those that learnt from the images."""
    shared: dict[str, int] = Field(default_factory=dict)
    """How many of the images each other project uses, and so keeps."""
    outside: int = 0
    """How many originals were left in buckets that are not the stack's."""
