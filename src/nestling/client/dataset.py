"""A project's dataset: showing it, writing it as a label file, and correcting it."""

import hashlib
import io
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from nestling.aws.clients import unless_missing
from nestling.client.arguments import PathLike, find_images
from nestling.client.session import ProjectClient, translate_errors
from nestling.core.dataset.examples import Example
from nestling.core.errors import InputError
from nestling.core.labels.files import read_labels
from nestling.core.labels.writing import label_csv, manifest_line
from nestling.core.results import Result
from nestling.core.settings.schema import LabelSettings
from nestling.core.storage.layout import S3Uri
from nestling.core.tasks import TaskName
from nestling.core.tasks.labels import LABEL_RULES
from nestling.core.tasks.project import labels_for
from nestling.pipeline.dataset import corrections
from nestling.pipeline.dataset.corrections import NamedImage
from nestling.pipeline.dataset.current import Dataset, project_dataset
from nestling.pipeline.review.edits import EditSummary
from nestling.pipeline.services import Services

_SUFFIXES = (".manifest", ".jsonl", ".csv")
NEWEST_EDITS = 100


class ProjectDataset(Result):
    BRIEF = ("examples", "classes", "edits", "warnings", "path")
    task: TaskName
    examples: int
    classes: dict[str, int]
    edits: int
    """How many images have an edit."""
    newest_edits: list[EditSummary]
    """Up to 100, newest first."""
    warnings: list[str]
    path: Path | None
    """The label file that was written."""


class Corrections(Result):
    edits: int
    """How many of the project's images have an edit afterwards."""
    recorded: list[EditSummary]
    undone: list[EditSummary]


class DatasetMethods(ProjectClient):
    @translate_errors
    def dataset(self, output: PathLike | None = None) -> ProjectDataset:
        """The dataset as the next run would use it. `output` is a .manifest, .jsonl or .csv file to write."""
        path = None if output is None else Path(output).absolute()
        if path and (path.suffix.lower() not in _SUFFIXES or path.is_dir() or not path.parent.is_dir()):
            raise InputError(
                f"{output} cannot be written. Name a file that ends in {', '.join(_SUFFIXES)}, in a folder "
                "that exists."
            )
        services = self._session.open()
        settings = services.projects.settings(services.projects.require(self.name))
        dataset = project_dataset(services, self.name, settings)
        if path:
            write = _as_csv if path.suffix.lower() == ".csv" else _as_manifest
            path.write_bytes(write(dataset, settings.labels))
        return ProjectDataset(
            task=dataset.task,
            examples=len(dataset.rows),
            classes=dict(sorted(Counter(name for row in dataset.rows for name in row.labels).items())),
            edits=len(dataset.edits),
            newest_edits=list(map(EditSummary.of, dataset.edits[::-1][:NEWEST_EDITS])),
            warnings=dataset.warnings + dataset.report.summary(),
            path=path,
        )

    @translate_errors
    def correct(
        self,
        images: PathLike | Iterable[PathLike],
        *,
        label: str | Sequence[str] | None = None,
        drop: bool = False,
        undo: bool = False,
    ) -> Corrections:
        """Record an edit for the next run: give images a label, drop them, or undo their newest edit.

        An image is a local file, a folder of them, or an S3 URI. For tags, `label` lists all that it has.
        """
        if [label is not None, drop, undo].count(True) != 1:
            raise InputError("Give exactly one of --label, --drop and --undo.")
        given = [os.fspath(each) for each in ([images] if isinstance(images, str | os.PathLike) else images)]
        if not given:
            raise InputError("Name at least one image, by its file or its S3 URI.")
        names = [name for each in given for name in _names_in(each)]
        services = self._session.open()
        services.projects.require(self.name)
        with ThreadPoolExecutor(8) as pool:
            named = list(pool.map(lambda name: _identified(services, name), names))
        if undo:
            done = corrections.undo(services, self.name, named)
        else:
            labels = [label] if isinstance(label, str) else label
            done = corrections.correct_images(services, self.name, named, labels, services.caller())
        shown, count = list(map(EditSummary.of, done)), len(corrections.standing_edits(services, self.name))
        return Corrections(edits=count, recorded=[] if undo else shown, undone=shown if undo else [])


def _names_in(place: str) -> list[str]:
    return [place] if place.startswith("s3://") else list(map(str, find_images(Path(place))))


def _identified(services: Services, name: str) -> NamedImage:
    if not name.startswith("s3://"):
        data = Path(name).read_bytes()
        # This is the ETag that S3 gives these bytes, unless they are sent in parts or encrypted with KMS.
        etag = hashlib.md5(data, usedforsecurity=False).hexdigest()
        return NamedImage(name, etag, hashlib.sha256(data).hexdigest())
    bucket, key = S3Uri.parse(name)
    if not key or key.endswith("/"):
        raise InputError(f"{name} is a prefix. In S3, name each image.")
    with unless_missing():
        found = services.clients["s3"].get_object(Bucket=bucket, Key=key)
        return NamedImage(name, found["ETag"].strip('"'), hashlib.sha256(found["Body"].read()).hexdigest())
    return NamedImage(name)


def _as_manifest(dataset: Dataset, settings: LabelSettings) -> bytes:
    classes = sorted({name for row in dataset.rows for name in row.labels})
    return "".join(f"{manifest_line(r, classes=classes, settings=settings)}\n" for r in dataset.rows).encode()


def _as_csv(dataset: Dataset, settings: LabelSettings) -> bytes:
    """A table cannot hold every name as it is, so the file is read back, and refused if that differs."""
    rows, cell, group = dataset.rows, LABEL_RULES[dataset.task].as_cell, settings.group.strip() or "group"
    others = list(dict.fromkeys(name for row in rows for name in row.columns if name != group))
    headings = ["source-ref", "label", "human-annotated", "split", group, *others]
    lines = (
        [r.uri, cell(r.labels), "yes" if r.confirmed else "no", r.split, r.group, *map(r.columns.get, others)]
        for r in rows
    )
    data = label_csv(headings, lines, settings.model_copy(update={"group": ""}))

    def meaning(example: Example) -> object:
        cells = {name: value for name, value in example.columns.items() if name != group}
        return example.uri, example.labels, example.group, example.split, example.confirmed, cells

    read = read_labels(
        io.BytesIO(data), "dataset.csv", base="s3://", settings=labels_for(dataset.task, settings)
    )
    if list(map(meaning, read.examples)) != list(map(meaning, rows)):
        raise InputError("This dataset would not read back the same from a CSV file. Write a .manifest file.")
    return data
