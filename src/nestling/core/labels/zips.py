"""Unpacks a zip file into a folder, within limits, so that it can be read as any other dataset."""

import lzma
import shutil
import zipfile
import zlib
from pathlib import Path

from nestling.core.errors import InputError
from nestling.core.labels.reading import Limits
from nestling.core.labels.references import looks_like_image
from nestling.core.labels.rows import quoted
from nestling.core.labels.stores import is_clutter

# Photos hardly compress, and tables or blank masks some hundreds of times at most.
_MOST_COMPRESSION = 200
_ALWAYS_ALLOWED = 200 * 10**6
_TEXT = (".manifest", ".jsonl", ".json", ".csv", ".tsv", ".lst", ".txt", ".xml", ".names")


def unpack(path: Path, folder: Path, limits: Limits, *, images: bool) -> None:
    """Files that will not be read, the images too unless `images`, are left empty. A link becomes a file."""
    try:
        with zipfile.ZipFile(path, metadata_encoding="utf-8") as archive:
            members = _members(archive, path, limits)
            needed = {
                member
                for member in members.values()
                if member.filename.lower().endswith(_TEXT) or (images and looks_like_image(member.filename))
            }
            _require_room(path, folder, sum(member.file_size for member in needed))
            for parts, member in members.items():
                target = folder.joinpath(*parts)
                target.parent.mkdir(parents=True, exist_ok=True)
                with target.open("xb") as file:
                    if member in needed:
                        # A member that holds more than it declares is cut off there, and fails its checksum.
                        with archive.open(member) as packed:
                            shutil.copyfileobj(packed, file)
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError) as error:
        raise InputError(f"{path} is not a whole zip file ({error}). Download it again.") from None
    except (UnicodeDecodeError, NotImplementedError, OSError) as error:
        cause = "its names are not UTF-8" if isinstance(error, UnicodeDecodeError) else error
        raise InputError(
            f"{path} cannot be unpacked: {cause}. Unpack it yourself, and give the folder."
        ) from None


def _members(archive: zipfile.ZipFile, path: Path, limits: Limits) -> dict[tuple[str, ...], zipfile.ZipInfo]:
    if len(archive.infolist()) > limits.files:
        raise InputError(f"{path} has more than {limits.files:,} files, which is the limit.")
    size = sum(member.file_size for member in archive.infolist())
    if size > min(limits.unpacked_bytes, max(_ALWAYS_ALLOWED, _MOST_COMPRESSION * path.stat().st_size)):
        raise InputError(
            f"{path} unpacks to {size:,} bytes. The limits are {limits.unpacked_bytes:,} bytes, and "
            f"{_MOST_COMPRESSION} times its own size. If you trust it, unpack it and give the folder."
        )
    members: dict[tuple[str, ...], zipfile.ZipInfo] = {}
    for member in archive.infolist():
        name = member.filename.replace("\\", "/")
        parts = tuple(part for part in name.split("/") if part not in ("", "."))
        if name.startswith("/") or ".." in parts:
            raise InputError(f"{path} holds {quoted(name)}, which leads out of it. Get a sound copy.")
        if member.flag_bits & 1:
            raise InputError(f"{path} has a password. Unpack it yourself, and give the folder.")
        if parts and not name.endswith("/") and not any(map(is_clutter, parts)):
            members[parts] = member
    return members


def _require_room(path: Path, folder: Path, size: int) -> None:
    if size > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"{path} unpacks to {size:,} bytes, and {folder.parent} has {free:,} free. "
            "Make room, or set TMPDIR to a larger disk."
        )
