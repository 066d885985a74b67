"""A folder with one subfolder for each class, with or without train, validation and test above them."""

import os
from collections.abc import Iterator
from pathlib import Path

from nestling.core.errors import InputError
from nestling.core.labels.collecting import collect
from nestling.core.labels.fields import SPLIT_WORDS
from nestling.core.labels.reading import LIMITS, Limits, Reading, Skipped
from nestling.core.labels.references import IMAGE_SUFFIXES, looks_like_image
from nestling.core.labels.rows import Row, Source, listed, quoted

_CLUTTER = {"__macosx", "__pycache__", "@eadir", "thumbs.db", "desktop.ini"}


def read_folder(path: Path, *, limits: Limits = LIMITS) -> Reading:
    """An example's `line` is its file's place in the sorted listing, counted from 1."""
    source = Source(str(path), "", limits)
    try:
        return collect(_rows(_unwrapped(path.absolute()), source), source, str(path))
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read: {error.strerror}. Check the path.") from None


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        shown = [e for e in entries if not e.name.startswith(".") and e.name.casefold() not in _CLUTTER]
    return sorted(shown, key=lambda entry: entry.name)


def _subfolders(folder: Path) -> list[Path]:
    return [Path(entry) for entry in _entries(folder) if entry.is_dir()]


def _holds_images(folder: Path) -> bool:
    return any(looks_like_image(entry.name) for entry in _entries(folder))


def _unwrapped(folder: Path) -> Path:
    """Unpacking an archive often leaves the classes inside one more folder."""
    inner = _subfolders(folder)
    if len(inner) != 1 or inner[0].name.casefold() in SPLIT_WORDS or inner[0].is_symlink():
        return folder
    return _unwrapped(inner[0]) if _subfolders(inner[0]) and not _holds_images(inner[0]) else folder


def _files(
    folder: Path, parts: tuple[str, ...] = (), above: tuple[Path, ...] = ()
) -> Iterator[tuple[str, ...]]:
    """Linked folders are followed, except back into one that is being listed."""
    real = folder.resolve()
    if real in above:
        return
    for entry in _entries(folder):
        if entry.is_dir():
            yield from _files(Path(entry), (*parts, entry.name), (*above, real))
        else:
            yield (*parts, entry.name)


def _has_split_folders(root: Path) -> bool:
    # A class may be called "train", beside "bus" and "car", but then it holds images, not classes.
    named = [folder for folder in _subfolders(root) if folder.name.casefold() in SPLIT_WORDS]
    of_classes = [folder for folder in named if _subfolders(folder) and not _holds_images(folder)]
    return any(len(named) > 1 or len(_subfolders(folder)) > 1 for folder in of_classes)


def _rows(root: Path, source: Source) -> Iterator[Row | Skipped]:
    by_split = _has_split_folders(root)
    folders = [folder.name for folder in _subfolders(root)]
    for parent in _subfolders(root) if by_split else [root]:
        _require_class_names(parent)
    classes, nested = set(), ""
    for line, parts in enumerate(_files(root), 1):
        source.count_row()
        row = _row(line, root, parts, by_split)
        if isinstance(row, Row):
            classes.add(row.label)
            if not nested and len(parts) > (3 if row.split else 2):
                nested = f"{quoted('/'.join(parts))} is of the class {quoted(row.label)}"
        yield row
    if not classes:
        raise InputError(
            f"{source.name} has no images in class folders. Arrange them as FOLDER/<class>/<image>, with "
            f"names that end in {', '.join(IMAGE_SUFFIXES)}, or give a label file instead."
        )
    if nested:
        source.warn(f"Folders inside a class folder are not classes: {nested}.")
    if not by_split and (empty := [name for name in folders if name not in classes]):
        source.warn(f"These folders hold no images, so they are not classes: {listed(empty)}.")


def _require_class_names(parent: Path) -> None:
    folders = [folder.name for folder in _subfolders(parent)]
    names = {name.casefold() for name in folders}
    annotated = "images" in names and not names.isdisjoint({"labels", "masks", "annotations"})
    if annotated or (len(names) > 1 and names <= SPLIT_WORDS.keys()):
        raise InputError(
            f"The folders of {parent} ({listed(folders)}) are not classes. Give the label file "
            "instead, or make a folder for each class. Boxes and masks are the wrong task."
        )


def _row(line: int, root: Path, parts: tuple[str, ...], by_split: bool) -> Row | Skipped:
    name = "/".join(parts)
    if not looks_like_image(name):
        return Skipped(line, f"{quoted(name)} is not an image")
    if len(parts) < (3 if by_split else 2):
        return Skipped(line, f"{quoted(name)} is not in a class folder")
    ref = f"{root}/{name}"
    if not by_split:
        # <class>/train/<image> is the other way round to lay out splits.
        split = parts[1] if len(parts) > 2 and parts[1].casefold() in SPLIT_WORDS else ""
        return Row(line, ref, parts[0], split=split)
    if parts[0].casefold() not in SPLIT_WORDS:
        return Skipped(line, f"{quoted(name)} is outside the train, validation and test folders")
    return Row(line, ref, parts[1], split=parts[0])
