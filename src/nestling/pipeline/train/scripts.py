"""A user's own training script: packing its folder, and joining it to the job code."""

import hashlib
import io
import os
import tarfile
import zlib
from pathlib import Path, PurePosixPath

from nestling import bundles
from nestling.aws.bucket import Bucket
from nestling.core.errors import InputError
from nestling.core.settings.training import TrainingSettings
from nestling.core.storage.archives import Files, as_tar_gz
from nestling.core.storage.layout import SCRIPT_FOLDER, RunKeys, S3Uri

MAX_BYTES = 50 * 2**20
_TOO_BIG = (
    f"training.source_dir holds more than {MAX_BYTES // 2**20} MiB. Keep only code in it: images come "
    "through the job's channels, and packages through requirements.txt."
)
_REQUIREMENTS = "requirements.txt"


def pack(folder: Path) -> bytes:
    """Hidden files stay behind, since they are where keys, repositories and environments live."""
    if not folder.is_dir():
        raise InputError(f"training.source_dir: {folder} is not a folder. Name the one with your script.")
    files, size = {}, 0
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".") and name != "__pycache__"]
        for path in (Path(parent, name) for name in names if not name.startswith(".")):
            if path.is_file():
                if (size := size + path.stat().st_size) > MAX_BYTES:
                    raise InputError(_TOO_BIG)
                files[path.relative_to(folder).as_posix()] = path.read_bytes()
    return as_tar_gz(files)


def freeze(bucket: Bucket, run: str, training: TrainingSettings) -> str:
    """Stores the code that the run's training job will get. Returns a digest of the script's files."""
    files = _read(bucket, training.source_dir)
    if training.entry_point not in files:
        scripts = [name for name in sorted(files) if name.endswith((".py", ".sh"))]
        raise InputError(
            f"training.entry_point: source_dir holds no {training.entry_point}. "
            f"Its scripts are: {', '.join(scripts[:10]) or 'none'}."
        )
    ours = dict(bundles.job_files())
    if _REQUIREMENTS in files:
        ours[_REQUIREMENTS] += f"-r {SCRIPT_FOLDER}/{_REQUIREMENTS}\n".encode()
    # In a folder of their own, the user's files may have any names.
    theirs = {f"{SCRIPT_FOLDER}/{name}": data for name, data in files.items()}
    archive = as_tar_gz(ours | theirs)
    bucket.put(RunKeys(run).script, archive)
    return hashlib.sha256(archive).hexdigest()


def _read(bucket: Bucket, uri: str) -> Files:
    if not uri.startswith(bucket.uri("")):
        raise InputError(
            f"training.source_dir is {uri!r}. It must be a .tar.gz under {bucket.uri('')}; `nestling run` "
            "and `nestling settings set` upload a folder for you."
        )
    key = S3Uri.parse(uri).key
    if not (key and (head := bucket.head(key))):
        raise InputError(f"training.source_dir: {uri} does not exist. Upload a .tar.gz of your code there.")
    if head["ContentLength"] > MAX_BYTES:
        raise InputError(_TOO_BIG)
    try:
        with tarfile.open(fileobj=io.BytesIO(bucket.open(key).read()), mode="r:gz") as archive:
            return _members(archive, uri)
    except (tarfile.TarError, EOFError, OSError, zlib.error) as error:
        raise InputError(f"training.source_dir: {uri} is not a .tar.gz that can be read: {error}.") from error


def _members(archive: tarfile.TarFile, uri: str) -> Files:
    files, size = {}, 0
    for member in archive:
        path = PurePosixPath(member.name)
        if path.is_absolute() or ".." in path.parts or not (member.isfile() or member.isdir()):
            raise InputError(
                f"training.source_dir: {member.name!r} in {uri} is not a plain file inside the archive. "
                "Pack it with `tar -czhf source.tar.gz -C FOLDER .`."
            )
        if (size := size + member.size) > MAX_BYTES:
            raise InputError(_TOO_BIG)
        if file := archive.extractfile(member):
            files[str(path)] = file.read()
    return files
