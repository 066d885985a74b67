"""Reads one label file, whether it is checked, run from the CLI or uploaded to S3."""

import io
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import BinaryIO, TextIO

from nestling.core.errors import InputError
from nestling.core.labels.classes import apply_class_map
from nestling.core.labels.collecting import collect
from nestling.core.labels.exports import cvat_rows
from nestling.core.labels.fields import normalised
from nestling.core.labels.locating import FileStore, ImageLocator, LocalStore
from nestling.core.labels.reading import LIMITS, LabelSource, Limits, RawRow, Reading, Skipped
from nestling.core.labels.records import document_rows, json_rows
from nestling.core.labels.tables import lst_rows, table_rows
from nestling.core.settings.schema import LabelSettings

_FORMATS: dict[str, Callable[[TextIO, LabelSource], Iterator[RawRow | Skipped]]] = {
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
    limits: Limits = LIMITS,
    settings: LabelSettings | None = None,
    store: FileStore | None = None,
    search: Sequence[str] | None = None,
) -> Reading:
    """Reads a label file from a stream, once and forwards. Relative references start from `base`.

    With a `store`, missing images and maps of class names are looked for in the folders of `search`, or
    else in `base`.
    """
    reader = _FORMATS.get("." + PurePosixPath(name).name.rpartition(".")[2].lower())
    if reader is None:
        raise InputError(
            f"{name} is not a label file. Its name must end in one of {', '.join(SUFFIXES)}. "
            "A folder or a zip file is read too, if it is on this machine."
        )
    source = LabelSource(name, settings or LabelSettings(), limits, can_search=store is not None)
    folders = [_as_folder(folder) for folder in ([base] if search is None else search)]
    locate = ImageLocator(source, store, _as_folder(base), folders).locate if store else None
    text = io.TextIOWrapper(stream, encoding="utf-8-sig", errors="surrogateescape")
    try:
        reading = replace(collect(reader(text, source), source, base, locate), files=[name])
    finally:
        # The stream is the caller's to close.
        text.detach()
    # A labelling job's classes have their names already, even if those are numbers.
    if store and "source-ref" not in reading.columns:
        return apply_class_map(reading, store, folders, limits)
    return reading


def read_file(
    path: Path,
    settings: LabelSettings,
    *,
    name: str = "",
    top: Path | None = None,
    limits: Limits = LIMITS,
    s3: FileStore | None = None,
) -> Reading:
    """Reads a label file on this machine. `top` is the folder of its whole dataset, if that is known."""
    home, disk = Path(os.path.normpath(path.absolute())).parent, LocalStore()

    name = name or path.name

    def read(base: str, store: FileStore, search: list[str] | None) -> Reading:
        try:
            with path.open("rb") as file:
                reading = read_labels(
                    file, name, base=base, limits=limits, settings=settings, store=store, search=search
                )
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from error
        if store is not disk:
            return reading
        reading = apply_class_map(reading, disk, [_as_folder(str(home))], limits) if root else reading
        local = (example for example in reading.examples if not example.uri.startswith("s3://"))
        return replace(reading, missing=[example for example in local if not disk.exists(example.uri)])

    root = settings.images_root
    if root.startswith("s3://"):
        return read(root, s3 or FileStore(), None)
    if not root:
        above = [folder for folder in home.parents if folder.is_relative_to(top)] if top else []
        if not top and normalised(home.name) in _BESIDE_THE_IMAGES:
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
