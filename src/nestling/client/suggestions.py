"""Choosing what to label next, and writing the list to a folder."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from nestling.aws.bucket import Bucket
from nestling.client.arguments import find_images
from nestling.client.batches import locate
from nestling.client.link import Link
from nestling.client.traffic import following
from nestling.core.dataset.rows import Row
from nestling.core.dataset.splits import SplitName
from nestling.core.errors import InputError
from nestling.core.results import Result
from nestling.core.storage.layout import S3Uri
from nestling.core.traffic.documents import SuggestedImage
from nestling.core.traffic.keys import is_kept
from nestling.pipeline.batch import MAX_IMAGES
from nestling.pipeline.services import Services
from nestling.pipeline.watch import captures, suggestions
from nestling.pipeline.watch.suggestions import MAX_COUNT

CSV, TASKS, INTERFACE = "suggestions.csv", "label-studio.json", "label-studio.xml"


class Suggestion(Result):
    BRIEF = ("uri", "file", "labels", "label", "reason")
    uri: str
    file: str | None
    """The local original, if there is one."""
    kind: str
    reason: str
    split: SplitName
    label: str
    labels: list[str] | None = None
    confidence: float
    unknown: bool


class Suggestions(Result):
    BRIEF = ("version", "considered", "labelled", "csv", "images")
    id: str
    version: int
    images: list[Suggestion]
    considered: int
    labelled: int
    """Images that were passed over as labelled already, or as copies of one that is."""
    unreadable: int
    csv: Path
    tasks: Path


def suggest(
    link: Link, project: str, source: str | None, folder: Path, count: int, instances: int | None
) -> Suggestions:
    if not 1 <= count <= MAX_COUNT:
        raise InputError(f"The count is {count:,}, and must be from 1 to {MAX_COUNT:,}.")
    local = [] if source is None or source.startswith("s3://") else find_images(Path(source))
    if len(local) > MAX_IMAGES:
        raise InputError(f"{source} holds over {MAX_IMAGES:,} images. Choose from its subfolders one by one.")
    services = link.open()
    captures.live_version(services, services.projects.require(project))
    settings = services.projects.settings(
        project, {"processing": {"instances": instances}} if instances else {}
    )
    named, originals = None, dict[str, list[str]]()
    if source is not None:
        prefix, images, originals = locate(link, services, project, source, local)
        rows = [
            Row(str(S3Uri(prefix.bucket, i.key)), "", 0, manifest="", etag=i.etag.strip('"')) for i in images
        ]
        named = Path(source).absolute().name if local else source, rows
    with following(link, services) as waiting:
        found = suggestions.suggest(services, project, count, named, settings, waiting)
    copies = {image.uri: f"images/{_name(place, image)}" for place, image in enumerate(found.images, start=1)}
    (folder / "images").mkdir(parents=True, exist_ok=True)
    with link.progress.status("Copying the images"), ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda uri: _copy(services, uri, folder / copies[uri]), copies))
    (folder / CSV).write_bytes(suggestions.to_csv(found.images, copies, settings.labels))
    (folder / TASKS).write_bytes(suggestions.to_tasks(found, copies, settings.labels))
    (folder / INTERFACE).write_bytes(suggestions.to_interface(found, settings.labels))
    return Suggestions(
        **found.model_dump(include={"id", "version", "considered", "labelled", "unreadable"}),
        images=[
            Suggestion(
                **image.model_dump(exclude={"picture"}),
                file=originals.get(image.uri, [None])[0],
                split=image.split,
            )
            for image in found.images
        ],
        csv=folder / CSV,
        tasks=folder / TASKS,
    )


def _name(place: int, image: SuggestedImage) -> str:
    """A capture keeps its name, so that an upload of the copy has the same URI."""
    name = re.sub(r"[^\w.-]+", "-", image.uri.rpartition("/")[2])[-60:]
    return name if is_kept(image.uri) else f"{place:04}-{name}"


def _copy(services: Services, uri: str, path: Path) -> None:
    bucket, key = S3Uri.parse(uri)
    with Bucket(services.clients, bucket).open(key) as body:
        path.write_bytes(body.read())
