"""Checking frames that came back from devices for drift, by the job that checks captures."""

import hashlib
import random
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from nestling.aws.erased_images import erased_images
from nestling.aws.object_versions import erase, list_versions
from nestling.core.errors import InputError
from nestling.core.runs.run import Run
from nestling.core.storage.archives import digest
from nestling.core.storage.layout import S3Uri
from nestling.core.traffic.documents import WINDOW_SIZE, DriftCheck, Frame, TrafficJobSpec
from nestling.core.traffic.keys import ID_LENGTH, CheckKeys
from nestling.pipeline.batch import list_images
from nestling.pipeline.jobs.standalone import OnJob
from nestling.pipeline.services import Services
from nestling.pipeline.watch import captures, checks

Item = TypeVar("Item")


def watch(
    services: Services, version: int, run: Run, source: str, files: Sequence[Path], on_poll: OnJob
) -> DriftCheck | int:
    """Check a sample of a folder's `files`, or else of the S3 prefix. With too few, it gives their number.

    A check is named by its inputs, so asking again joins the running job, or reads the finished one.
    """
    bucket, project = services.bucket, run.project
    total, frames = _in_folder(source, files) if files else _under_prefix(services, source)
    erased = erased_images(bucket, project)
    gone = {*erased.hashes, *erased.etags}
    frames = [frame for frame in frames if frame.digest not in gone]
    if len(frames) < checks.FEWEST:
        return len(frames)
    name = _printable(Path(source).resolve().name) if files else source
    spec = TrafficJobSpec(version=version, run=run.id, source=name, count=total)
    inputs = spec.model_dump(mode="json"), [(frame.name, frame.digest) for frame in frames]
    keys = CheckKeys(project, digest(*inputs)[:ID_LENGTH])
    if not bucket.head(keys.result):
        bucket.write_lines(keys.frames, Frame, _uploaded(services, keys, frames) if files else frames)
        captures.store_spec(services, keys.spec, spec)
        checks.job_of(services, project, keys.id).run(on_poll)
    # Those of a check that was interrupted, or failed, expire with the project's traffic.
    erase(services.clients, bucket.name, list_versions(services.clients, bucket.name, keys.uploads))
    return checks.record(services, project, keys.id)


def _in_folder(folder: str, files: Sequence[Path]) -> tuple[int, list[Frame]]:
    def frame(file: Path) -> Frame:
        name = _printable(file.relative_to(folder).as_posix())
        return Frame.model_construct(uri=str(file), name=name, digest=hashlib.sha256(_read(file)).hexdigest())

    return len(files), list(map(frame, _sample(files)))


def _under_prefix(services: Services, source: str) -> tuple[int, list[Frame]]:
    prefix = S3Uri.parse(source.removesuffix("/") + "/")
    images = list_images(services, prefix)
    return len(images), [
        Frame(
            uri=str(S3Uri(prefix.bucket, i.key)),
            name=i.key.removeprefix(prefix.key),
            digest=i.etag.strip('"'),
        )
        for i in _sample(images)
    ]


def _sample(items: Sequence[Item]) -> list[Item]:
    """A uniform sample, in the order given."""
    return [
        items[at] for at in sorted(random.Random(0).sample(range(len(items)), min(len(items), WINDOW_SIZE)))
    ]


def _uploaded(services: Services, keys: CheckKeys, frames: list[Frame]) -> list[Frame]:
    """They lie with the check and not with the project's images, since nobody has chosen to keep them."""

    def upload(number: int, frame: Frame) -> Frame:
        services.bucket.put(key := f"{keys.uploads}{number}", _read(Path(frame.uri)))
        return frame.model_copy(update={"uri": services.bucket.uri(key)})

    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(upload, range(len(frames)), frames))


def _read(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror}. Mend or remove it.") from error


def _printable(name: str) -> str:
    """A file's name need not be text, and JSON must be."""
    return name.encode(errors="replace").decode()
