"""Whatever on this machine the user names as a source: a label file, a folder or a zip file."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from nestling.core.errors import InputError
from nestling.core.labels.files import read_file
from nestling.core.labels.folders import read_folder
from nestling.core.labels.reading import LIMITS, Limits, Reading, Skipped
from nestling.core.labels.stores import Store
from nestling.core.labels.zips import unpack
from nestling.core.settings.schema import Labels


@contextmanager
def open_path(
    path: Path, settings: Labels, *, images: bool = True, s3: Store | None = None, limits: Limits = LIMITS
) -> Iterator[Reading]:
    """A zip file's images last until the block ends. Without `images` they are never unpacked."""
    if path.is_dir():
        yield read_folder(path, limits=limits, settings=settings, s3=s3)
    elif path.suffix.lower() == ".zip" and path.is_file():
        with tempfile.TemporaryDirectory(prefix="nestling-") as temporary:
            folder = Path(temporary) / path.name
            folder.mkdir()
            unpack(path, folder, limits, images=images)
            reading = read_folder(folder, limits=limits, settings=settings, s3=s3, name=str(path))
            yield reading if settings.images_root else _confined(reading, folder, path)
    else:
        yield read_file(path, settings, limits=limits, s3=s3)


def why_no_image_exists(reading: Reading) -> str | None:
    if len(reading.missing) < len(reading.examples):
        return None
    return (
        f"None of the {len(reading.missing):,} images exists, such as {reading.missing[0].uri}. "
        "Set labels.images_root to the folder or S3 prefix that holds them."
    )


def _confined(reading: Reading, folder: Path, path: Path) -> Reading:
    """A downloaded label file must not have this machine's own files uploaded."""
    inside = (f"{folder}/", "s3://")
    examples = [example for example in reading.examples if example.uri.startswith(inside)]
    if not examples:
        raise InputError(f"{path} lists only images outside itself. Set labels.images_root to their folder.")
    outside = [
        Skipped(e.line, "names a file outside the zip file")
        for e in reading.examples
        if not e.uri.startswith(inside)
    ]
    return replace(
        reading,
        examples=examples,
        skipped=sorted(reading.skipped + outside, key=lambda row: row.line),
        missing=[example for example in reading.missing if example.uri.startswith(inside)],
    )
