"""Reads one label file, whether it is checked, run from the CLI or uploaded to S3."""

import io
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import BinaryIO, TextIO

from nestling.core.dataset.examples import Example
from nestling.core.errors import InputError
from nestling.core.labels.classes import apply_class_map
from nestling.core.labels.collecting import collect
from nestling.core.labels.columns import TableRecord
from nestling.core.labels.exports import cvat_rows
from nestling.core.labels.fields import normalised
from nestling.core.labels.joins import joined
from nestling.core.labels.locating import FileStore, ImageLocator, LocalStore, UriResolver
from nestling.core.labels.reading import (
    LIMITS,
    LabelSource,
    Limits,
    RawRow,
    Reading,
    Skipped,
    UnusableRowError,
)
from nestling.core.labels.records import document_rows, json_rows
from nestling.core.labels.sheets import BINARY_SUFFIXES, binary_records
from nestling.core.labels.tables import delimited_records, lst_rows, table_rows
from nestling.core.settings.schema import LabelSettings

_FORMATS: dict[str, Callable[[TextIO, LabelSource], Iterator[RawRow | Skipped]]] = {
    ".manifest": json_rows,
    ".jsonl": json_rows,
    ".json": document_rows,
    ".labels": document_rows,
    ".lst": lst_rows,
    ".xml": cvat_rows,
}
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *BINARY_SUFFIXES)
SUFFIXES = (*_FORMATS, *TABLE_SUFFIXES)
_decoded = partial(io.TextIOWrapper, encoding="utf-8-sig", errors="surrogateescape")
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
    stored: bool = False,
    used: set[tuple[str, str]] | None = None,
    home: tuple[FileStore, str] | None = None,
) -> Reading:
    """Reads a label file from a stream, once and forwards. Relative references start from `base`.

    With a `store`, missing images and maps of class names are looked for in the folders of `search`, or
    else in `base`. The tables of `labels.join` lie in the folder `home`, or else in `base` too. Whoever
    gives `used` checks that every setting has had an effect. `LabelSource` describes `stored`.
    """
    reader = _FORMATS.get("." + PurePosixPath(name).name.rpartition(".")[2].lower())
    if not name.lower().endswith(SUFFIXES):
        raise InputError(
            f"{name} is not a label file. Its name must end in one of {', '.join(SUFFIXES)}. "
            "A folder or a zip file is read too, if it is on this machine."
        )
    source = LabelSource(name, settings or LabelSettings(), limits, can_search=bool(store), stored=stored)
    source.used = set() if used is None else used
    folders, locate = [_as_folder(folder) for folder in ([base] if search is None else search)], None
    if store:
        locate = ImageLocator(source, store, _as_folder(base), folders).locate
        source.finds = partial(_finds, replace(source, warnings=[]), store, _as_folder(base), folders)
    home = home or (store or FileStore(), _as_folder(base))
    text = _decoded(stream)
    try:
        rows = reader(text, source) if reader else table_rows(_with_joins(text, source, *home), source)
        reading = collect(rows, source, base, locate)
        reading.files.extend([name, *(entry for key, entry in sorted(source.used) if key == "join")])
    finally:
        # The stream is the caller's to close.
        text.detach()
    if used is None:
        source.require_effect()
    # A labelling job's classes have their names already, even if those are numbers.
    if store and "source-ref" not in reading.columns:
        return apply_class_map(reading, store, folders, limits.name_length)
    return reading


def table_in(data: bytes, name: str, source: LabelSource) -> list[TableRecord]:
    """All the cells of a table that is read beside another."""
    records = _records(_decoded(io.BytesIO(data)), LabelSource(name, LabelSettings(), source.limits))
    return list(islice(records, source.limits.rows + 1))


def _records(text: TextIO, source: LabelSource) -> Iterable[TableRecord]:
    if source.name.lower().endswith(BINARY_SUFFIXES):
        return binary_records(text.buffer.read(source.limits.table_bytes + 1), source.name, source)
    return delimited_records(text, source)


def _with_joins(text: TextIO, source: LabelSource, store: FileStore, home: str) -> Iterable[TableRecord]:
    records = _records(text, source)
    for name in source.settings.entries("join"):
        records = list(islice(records, source.limits.rows + 2))
        if data := store.read(home + name, source.limits.table_bytes):
            records = joined(records, table_in(data, name, source), name, source)
            source.used.add(("join", name))
        elif not any("source-ref" in cells for _, cells in records[:1]):
            raise InputError(f"labels.join is {name!r}, and there is no such file beside {source.name}.")
    return records


def _finds(
    source: LabelSource, store: FileStore, base: str, folders: list[str], refs: list[str], search: bool
) -> bool:
    with suppress(UnusableRowError, InputError):
        rows = [Example(UriResolver(base, named=True).resolve(ref), "", 0) for ref in refs if ref]
        rows = ImageLocator(source, store, base, folders).locate(rows) if search else rows
        return 2 * sum(store.exists(row.uri) for row in rows) > len(rows)
    return False


def read_file(
    path: Path,
    settings: LabelSettings,
    *,
    name: str = "",
    top: Path | None = None,
    limits: Limits = LIMITS,
    s3: FileStore | None = None,
    used: set[tuple[str, str]] | None = None,
) -> Reading:
    """Reads a label file on this machine. `top` is the folder of its whole dataset, if that is known."""
    home, disk = Path(os.path.normpath(path.absolute())).parent, LocalStore()
    name = name or path.name

    def read(base: str, store: FileStore, search: list[str] | None) -> Reading:
        try:
            with path.open("rb") as file:
                labels = partial(read_labels, limits=limits, settings=settings, used=used, store=store)
                reading = labels(file, name, base=base, search=search, home=(disk, f"{home}/"))
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from error
        if store is not disk:
            return reading
        reading = apply_class_map(reading, disk, [f"{home}/"], limits.name_length) if root else reading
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
