"""Finds a folder's images as the commands do. An export lacks their code, so a test compares the two."""

from collections.abc import Iterator
from pathlib import Path

# A phone's HEIC photos are refused by name, not passed over.
SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".avif", ".heic", ".heif"),
    *(".hif", ".ppm", ".pgm", ".pbm", ".pnm", ".pfm", ".jp2", ".j2k", ".jpe", ".mpo", ".apng", ".tga"),
    *(".pcx", ".qoi", ".dds", ".dib", ".sgi", ".ras", ".psd", ".jpx", ".jpf", ".fits", ".xbm", ".xpm"),
)
CLUTTER = {"__macosx", "__pycache__", "@eadir", "thumbs.db", "desktop.ini"}


def images_in(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Sorted, without hidden files. Links are followed, except back into a folder being listed."""
    if (real := folder.resolve()) in above:
        return
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.name.casefold() in CLUTTER:
            continue
        if path.is_dir():
            yield from images_in(path, (*above, real))
        elif path.name.lower().endswith(SUFFIXES):
            yield path
