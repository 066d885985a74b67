"""Labels that are the names of folders."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from nestling.core.errors import InputError
from nestling.core.labels.arrangement import Class, arrange
from nestling.core.labels.collecting import collect
from nestling.core.labels.masks import find_masks
from nestling.core.labels.reading import PassedOver, Reading, Skipped
from nestling.core.labels.references import IMAGE_SUFFIXES, looks_like_image
from nestling.core.labels.rows import Row, Source, listed, quoted
from nestling.core.labels.tree import Folder, Parts

MASK = "is the mask of a photo, or a second copy of one"


def read_class_folders(root: Path, files: list[Parts], source: Source) -> Reading:
    """An example's `line` is its file's place in the sorted listing, counted from 1."""
    masks = set(find_masks(Folder.of(files)))
    tree = Folder.of(parts for parts in files if parts not in masks)
    places = {place.folder.parts: place for place in arrange(tree, source)}
    classes = [place for place in places.values() if isinstance(place, Class)]
    if not classes:
        raise InputError(
            f"{source.name} has no images in class folders. Arrange them as FOLDER/<class>/<image>, with "
            f"names that end like {', '.join(IMAGE_SUFFIXES[:4])}, or give a label file instead."
        )
    passed_over = []

    def rows() -> Iterator[Row | Skipped]:
        for line, parts in enumerate(files, 1):
            path = "/".join(parts)
            place = next(
                (places[parts[:n]] for n in range(len(parts) - 1, 0, -1) if parts[:n] in places), None
            )
            if not looks_like_image(path):
                reason = "is not an image"
            elif parts in masks:
                reason = MASK
            elif isinstance(place, Class):
                source.count_row()
                yield Row(line, f"{root}/{path}", place.name, split=place.split or "")
                continue
            else:
                reason = place.reason if place else "is not in a class folder"
            passed_over.append(PassedOver(path, reason))
            yield Skipped(line, f"{quoted(path)} {reason}")

    _warn(classes, files, source)
    return replace(collect(rows(), source, str(root)), passed_over=passed_over)


def _warn(classes: list[Class], files: list[Parts], source: Source) -> None:
    used = {place.folder for place in classes}
    nested = ((inner, place) for place in classes for inner in place.folder.folders if inner not in used)
    for inner, place in nested:
        path = "/".join(next(inner.files()))
        source.warn(
            f"Folders inside a class folder are not classes: "
            f"{quoted(path)} is of the class {quoted(place.name)}."
        )
        break
    parents = {place.folder.parts[:-1] for place in classes if place.folder.name == place.name}
    with_images = {parts[:n] for parts in files if looks_like_image(parts[-1]) for n in range(len(parts))}
    folders = {
        parts[: len(parent) + 1]
        for parent in parents
        for parts in files
        if parts[:-2][: len(parent)] == parent and len(parts) > len(parent) + 1
    }
    if empty := sorted(parts[-1] for parts in folders - with_images):
        source.warn(f"These folders hold no images, so they are not classes: {listed(empty)}.")
    if source.settings.group:
        source.warn("labels.group does nothing here, as class folders have no columns. Use a label file.")
