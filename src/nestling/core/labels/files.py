"""The one way in for a label file, whether it is checked, run from the CLI or uploaded to S3."""

import io
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import BinaryIO, TextIO

from nestling.core.errors import InputError
from nestling.core.labels.class_maps import with_names
from nestling.core.labels.coco import document_rows
from nestling.core.labels.collecting import collect
from nestling.core.labels.cvat import cvat_rows
from nestling.core.labels.fields import plain
from nestling.core.labels.locating import Locator
from nestling.core.labels.reading import LIMITS, Limits, Reading, Skipped
from nestling.core.labels.records import json_rows
from nestling.core.labels.rows import Row, Source
from nestling.core.labels.stores import Disk, Store, Unreached
from nestling.core.labels.tables import lst_rows, table_rows
from nestling.core.settings.schema import Labels

_FORMATS: dict[str, Callable[[TextIO, Source], Iterator[Row | Skipped]]] = {
    ".manifest": json_rows,
    ".jsonl": json_rows,
    ".json": document_rows,
    ".csv": table_rows,
    ".tsv": table_rows,
    ".lst": lst_rows,
    ".txt": table_rows,
    ".xml": cvat_rows,
}
SUFFIXES = tuple(_FORMATS)
_BESIDE_THE_IMAGES = {"annotations", "labels", "lists", "meta", "metadata", "splits", "imagesets"}


def read_labels(
    stream: BinaryIO,
    name: str,
    *,
    base: str,
    attribute: str = "",
    limits: Limits = LIMITS,
    settings: Labels | None = None,
    store: Store | None = None,
    search: Sequence[str] | None = None,
) -> Reading:
    """Reads the stream once, forwards. Relative references start from `base`, a folder or an S3 prefix.

    With a `store`, images that are not there and names for numbered classes are looked for in the folders
    of `search`, or else in `base`.
    """
    rows = _FORMATS.get("." + PurePosixPath(name).name.rpartition(".")[2].lower())
    if rows is None:
        raise InputError(
            f"{name} is not a label file. Its name must end in one of {', '.join(SUFFIXES)}. "
            "A folder or a zip file is read too, if it is on this machine."
        )
    settings = settings or Labels()
    settings = settings.model_copy(update={"attribute": attribute or settings.attribute})
    source = Source(name, settings, limits, can_search=store is not None)
    folders = [_as_folder(folder) for folder in ([base] if search is None else search)]
    mend = Locator(source, store, _as_folder(base), folders).mend if store else None
    text = io.TextIOWrapper(stream, encoding="utf-8-sig", errors="surrogateescape")
    try:
        reading = replace(collect(rows(text, source), source, base, mend), files=[name])
    finally:
        # The stream is the caller's to close.
        text.detach()
    # A labelling job's classes have their names already, even if those are numbers.
    return (
        with_names(reading, store, folders, limits)
        if store and "source-ref" not in reading.columns
        else reading
    )


def read_file(
    path: Path,
    settings: Labels,
    *,
    name: str = "",
    top: Path | None = None,
    limits: Limits = LIMITS,
    s3: Store | None = None,
) -> Reading:
    """A label file on this machine. `top` is the folder of its whole dataset, if that is known."""
    home, disk = Path(os.path.normpath(path.absolute())).parent, Disk()

    def read(base: str, store: Store, search: list[str] | None) -> Reading:
        try:
            with path.open("rb") as file:
                reading = read_labels(
                    file,
                    name or path.name,
                    base=base,
                    limits=limits,
                    settings=settings,
                    store=store,
                    search=search,
                )
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from error
        if store is not disk:
            return reading
        reading = with_names(reading, disk, [_as_folder(str(home))], limits) if root else reading
        local = (example for example in reading.examples if not example.uri.startswith("s3://"))
        return replace(reading, missing=[example for example in local if not disk.exists(example.uri)])

    root = settings.images_root
    if root.startswith("s3://"):
        return read(root, s3 or Unreached(), None)
    if not root:
        above = [folder for folder in home.parents if folder.is_relative_to(top)] if top else []
        if not top and plain(home.name) in _BESIDE_THE_IMAGES:
            above = [home.parent]
        return read(str(home), disk, [str(folder) for folder in (home, *above)])
    # A relative root starts from the working folder or, if no image is there, from the label file's.
    given = Path(root).expanduser()
    if (home / given).is_dir() and (home / given).resolve() != given.resolve():
        for base, search in ((given, []), (home / given, None)):
            reading = read(str(base), disk, search)
            if len(reading.missing) < len(reading.examples):
                return reading
    return read(str(given), disk, None)


def _as_folder(base: str) -> str:
    folder = base if base.startswith("s3://") else os.path.normpath(Path(base).absolute())
    return folder.removesuffix("/") + "/"
