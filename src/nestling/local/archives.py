"""The tar.gz files in which SageMaker moves code and models."""

import errno
import shutil
import tarfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from nestling.local.messages import invalid


def unpack(archive: BinaryIO, folder: Path, origin: str) -> None:
    """Unpack without letting any member, link or device reach outside the folder, or fill the disk."""
    folder.mkdir(parents=True, exist_ok=True)
    room = shutil.disk_usage(folder).free
    try:
        with tarfile.open(fileobj=archive, mode="r:gz") as members:
            for member in members:
                if (room := room - member.size) < 0:
                    raise OSError(errno.ENOSPC, f"{origin} unpacks to more than the disk has free")
                members.extract(member, folder, filter="data")
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise invalid(f"{origin} is not a tar.gz archive that can be unpacked safely: {error}.") from error


def pack(folders: Iterable[Path], archive: Path) -> Path:
    """Pack the folders' contents as one tree. Weights barely shrink, so no time is spent compressing."""
    with tarfile.open(archive, "w:gz", compresslevel=0) as members:
        for folder in folders:
            for entry in sorted(folder.glob("*")):
                members.add(entry, entry.name)
    return archive
