"""The files around a label file: its images, and perhaps a map of class names."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

_CLUTTER = {"__macosx", "__pycache__", "@eadir", "thumbs.db", "desktop.ini"}


class Store(Protocol):
    """A disk, or S3. What cannot be reached is left out, since a run reports each such image anyway."""

    def exists(self, ref: str) -> bool: ...

    def files(self, folder: str, *, deep: bool) -> Iterator[str]:
        """Paths from the folder, with `/` in them if `deep`."""

    def read(self, ref: str, most: int) -> bytes: ...


class Disk:
    # A label file may lie in a home folder, which is not worth searching to the bottom.
    DEPTH = 6

    def exists(self, ref: str) -> bool:
        return os.path.isfile(ref)  # noqa: PTH113  (a million of these, and it never raises)

    def files(self, folder: str, *, deep: bool) -> Iterator[str]:
        return map("/".join, walk(Path(folder), depth=self.DEPTH if deep else 0, strict=False))

    def read(self, ref: str, most: int) -> bytes:
        try:
            with Path(ref).open("rb") as file:
                return file.read(most)
        except OSError:
            return b""


class Unreached:
    """S3, to a command that has no stack. References are taken as they are written."""

    def exists(self, ref: str) -> bool:
        return True

    def files(self, folder: str, *, deep: bool) -> Iterator[str]:
        return iter(())

    def read(self, ref: str, most: int) -> bytes:
        return b""


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name.casefold() in _CLUTTER


def walk(
    folder: Path, *, depth: int = 100, strict: bool = True, above: tuple[Path, ...] = ()
) -> Iterator[tuple[str, ...]]:
    """Every file, sorted. Linked folders are followed, except back into one that is being listed."""
    real = folder.resolve()
    if real in above:
        return
    try:
        with os.scandir(folder) as found:
            entries = sorted((entry.name, entry.is_dir()) for entry in found if not is_clutter(entry.name))
    except OSError:
        if strict:
            raise
        return
    for name, is_folder in entries:
        if not is_folder:
            yield (name,)
        elif depth:
            inner = walk(folder / name, depth=depth - 1, strict=strict, above=(*above, real))
            yield from ((name, *parts) for parts in inner)
