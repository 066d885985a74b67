"""Chooses a student's unlabelled images, and whether it starts from the live student.

A student starts from the live one only if it may itself learn from every image that the live one did. So a
run's own tables list all that its model has ever learnt from, which erasure and the checks for leakage need.
"""

import base64
import hashlib
import io
import tarfile
from collections.abc import Callable, Iterator, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import compress, islice
from typing import NamedTuple

import numpy as np
from PIL import Image
from pydantic import ValidationError

from nestling.analysis.arrays import Floats, Mask
from nestling.analysis.splits import duplicates
from nestling.analysis.splits.families import similarity_graph
from nestling.aws.erased_images import erased_images
from nestling.core.dataset.edits import Edit
from nestling.core.dataset.rows import Row
from nestling.core.dataset.splits import Span, SplitName
from nestling.core.errors import NotFoundError
from nestling.core.models.students import StudentStart, UnlabelledImage
from nestling.core.runs.run import Run
from nestling.core.storage.archives import digest
from nestling.core.storage.formats import DamagedError
from nestling.core.storage.layout import RunKeys, S3Uri, backbone_graph
from nestling.core.traffic import keys as traffic
from nestling.core.traffic.documents import SuggestionList
from nestling.core.wording import counted
from nestling.serving.images import ImageError, pixels_of
from nestling.serving.outputs import EMBEDDING, FEATURES
from nestling.serving.sessions import cores
from training.backbones.prepared import GRAPH_FILE, Embedder
from training.context import JobContext, say
from training.data.ledger import ledger_key, open_ledger
from training.data.originals import as_png
from training.data.shards import gather_embeddings
from training.data.splitting import AssignedImages
from training.traffic.images import original_if_readable, sample_captures

# The teacher must answer each of them, so there are at most this many, and no more than the train split has.
MAX_IMAGES = 1000
_CAPTURES_SAMPLED, _CAPTURE_BYTES = 5000, 2 * 2**30
_LOST = (NotFoundError, DamagedError, ValidationError)


class _Candidate(NamedTuple):
    sha256: str
    uri: str | None
    png: bytes
    fingerprint: bytes
    vector: Floats


def write_student_inputs(job: JobContext, dataset: AssignedImages) -> None:
    live, earlier = job.plan.live_student, list[UnlabelledImage]()
    with suppress(*_LOST):
        earlier = _unlabelled_of(job, live.run) if live else []
    found = _candidates(job, dataset, {image.uri or image.sha256 for image in earlier})
    if found:
        found = list(compress(found, ~_related_to_held_out(job, dataset, found)))
        say(f"The student gets {counted(len(found), 'unlabelled image')}")
    lines = (f"{image.model_dump_json()}\n" for image in _pack(job, found))
    job.bucket.put(job.keys.unlabelled, "".join(lines).encode())
    job.bucket.write(job.keys.student_start, _start(job, dataset, {each.sha256 for each in found}))


def _sources(job: JobContext) -> dict[str, tuple[str | None, Callable[[], bytes | None]]]:
    """Each capture by its hash, and each image that was offered to `suggest` by its URI."""
    bucket, project, uris = job.bucket, job.plan.project, set[str]()
    for key in bucket.keys(traffic.suggestions(project)):
        with suppress(*_LOST):
            if key.endswith("/rows.jsonl.gz"):
                uris.update(row.uri for row in bucket.read_lines(key, Row))
            elif key.endswith("/result.json"):
                uris.update(image.uri for image in bucket.read(key, SuggestionList).images)
    files, room = [], _CAPTURE_BYTES
    for file in sorted(bucket.objects(traffic.captures(project)), key=lambda f: f["LastModified"])[::-1]:
        if (room := room - file["Size"]) > 0:
            files.append(file["Key"])
    captures, _ = sample_captures(job, sorted(files), _CAPTURES_SAMPLED, job.pixel_range)
    return {
        **{hashlib.sha256(each.read()).hexdigest(): (None, each.read) for each in captures},
        **{uri: (uri, partial(original_if_readable, job, uri)) for uri in uris},
    }


def _candidates(job: JobContext, dataset: AssignedImages, preferred: Set[str]) -> list[_Candidate]:
    """Readable images of which no person has said anything. Those named in `preferred` come first."""
    listed = {*(row.uri for row in job.read_rows()), *job.plan.settings.dataset.drop}
    if not (sources := {name: each for name, each in _sources(job).items() if name not in listed}):
        return []
    ledger, _ = open_ledger(job, job.bucket.get(ledger_key(job)))
    barred = {each.tobytes().hex() for each in ledger.images["sha256"]}
    barred |= {edit.sha256 for edit in job.bucket.read_lines(job.keys.edits, Edit)}
    barred |= erased_images(job.bucket, job.plan.project).hashes
    job.bucket.download(backbone_graph(job.plan.backbone_key), job.scratch / GRAPH_FILE)
    embedder, output = Embedder(job.scratch, job.plan.backbone_config), _output(job)
    preprocessing = replace(embedder.preprocessing, pixel_range=job.pixel_range)

    def inspect(name: str) -> _Candidate | None:
        uri, read = sources[name]
        if (data := read()) is None or (sha256 := hashlib.sha256(data).hexdigest()) in barred:
            return None
        try:
            pixels = pixels_of(data, preprocessing)
        except ImageError:
            return None
        image, vector = Image.fromarray(pixels), embedder.extract(pixels, [output])[output]
        return _Candidate(sha256, uri, as_png(image), duplicates.fingerprint(image), vector)

    most = min(MAX_IMAGES, sum(each.split == "train" for each in dataset.images))
    names, found = (
        iter(sorted(sources, key=lambda n: (n not in preferred, digest(n)))),
        dict[str, _Candidate](),
    )
    with ThreadPoolExecutor(cores()) as pool:
        while batch := list(islice(names, most - len(found))):
            say(f"Embedding {counted(len(batch), 'unlabelled image')}")
            found |= {each.sha256: each for each in pool.map(inspect, batch) if each}
    return sorted(found.values(), key=lambda each: each.sha256)


def _output(job: JobContext) -> str:
    """The one that Split finds families by."""
    return FEATURES if FEATURES in job.plan.backbone_config.outputs else EMBEDDING


def _related_to_held_out(job: JobContext, dataset: AssignedImages, found: Sequence[_Candidate]) -> Mask:
    """Marks those that any chain of relatives or near duplicates ties to a test or validation image.

    Split caps a family's size, so that a class can still be divided. Here a doubt only costs an image.
    """
    known = dataset.images
    vectors = [gather_embeddings(job, [each.image.sha256 for each in known], _output(job))]
    vectors.append(np.array([each.vector for each in found]))
    edges = similarity_graph(vectors, [each.row.labels for each in known] + [("",)] * len(found))
    prints = [base64.b64decode(each.image.fingerprint) for each in known] + [e.fingerprint for e in found]
    copies = duplicates.near_duplicates(np.frombuffer(b"".join(prints), np.uint8).reshape(len(prints), -1))
    pairs = np.r_[np.array([edge[:2] for edge in edges], np.intp).reshape(-1, 2), copies]
    component = duplicates.components(pairs, len(prints))
    held_out = [at for at, each in enumerate(known) if each.split != "train"]
    return np.isin(component[len(known) :], component[held_out])


def _pack(job: JobContext, found: Sequence[_Candidate]) -> list[UnlabelledImage]:
    """Stores the pixels with the project's traffic, as the cache never forgets and captures must expire."""
    key, images, buffer = traffic.unlabelled_pixels(job.plan.project, job.plan.run), [], io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.USTAR_FORMAT) as archive:
        for each in found:
            member = tarfile.TarInfo(f"{each.sha256}.png")
            member.size = len(each.png)
            span = Span(shard=key, offset=archive.offset + tarfile.BLOCKSIZE, length=member.size)
            archive.addfile(member, io.BytesIO(each.png))
            images.append(UnlabelledImage(sha256=each.sha256, uri=each.uri, pixels=span))
    if images:
        job.bucket.put(key, buffer.getvalue())
    return images


def _start(job: JobContext, dataset: AssignedImages, unlabelled: Set[str]) -> StudentStart:
    if not (live := job.plan.live_student):
        return StudentStart()

    def afresh(reason: str) -> StudentStart:
        return StudentStart(why=f"It did not start from live version {live.version}, {reason}.")

    try:
        run = job.bucket.read(RunKeys(live.run).record, Run)
        trained = {*_hashes(job, live.run, "train"), *(e.sha256 for e in _unlabelled_of(job, live.run))}
        validated = set(_hashes(job, live.run, "validation"))
    except _LOST:
        return afresh("whose run has been deleted or damaged")
    if not (run.as_trained and job.bucket.head(S3Uri.parse(run.as_trained).key)):
        return afresh("whose model has been deleted")
    if erased_images(job.bucket, job.plan.project).affects(run):
        return afresh("which learnt from images that have been erased")
    splits = {each.image.sha256: each.split for each in dataset.images}
    barred = {each for each in trained - unlabelled if splits.get(each) != "train"}
    barred |= {each for each in validated if splits.get(each, "test") == "test"}
    if barred:
        return afresh(f"which learnt from {counted(len(barred), 'image')} that this run may not learn from")
    return StudentStart(model=run.as_trained, why=f"It started from live version {live.version}.")


def _hashes(job: JobContext, run: str, split: SplitName) -> Iterator[str]:
    return (row.sha256 for row in job.bucket.read_splits(run, split))


def _unlabelled_of(job: JobContext, run: str) -> list[UnlabelledImage]:
    return list(map(UnlabelledImage.model_validate_json, job.bucket.open_buffered(RunKeys(run).unlabelled)))
