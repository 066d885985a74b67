"""Active learning: choosing what to label next with processing jobs, and writing the list for other tools.

A list is named by its inputs, so asking for it again joins the running job, or reads the finished one.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import astuple, replace
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from nestling.aws.plans import read_plan
from nestling.core.dataset.patches import features_key
from nestling.core.dataset.rows import Row
from nestling.core.errors import InputError
from nestling.core.labels.writing import label_csv, label_field
from nestling.core.runs.run import Run
from nestling.core.settings import Settings
from nestling.core.settings.schema import LabelSettings
from nestling.core.storage import layout
from nestling.core.storage.archives import digest
from nestling.core.storage.layout import ProjectKeys, RunKeys
from nestling.core.tasks.labels import LABEL_RULES
from nestling.core.traffic.documents import SuggestedImage, SuggestionList, TrafficJobSpec
from nestling.core.traffic.keys import ID_LENGTH, SuggestionKeys, given
from nestling.pipeline.jobs import code
from nestling.pipeline.jobs.standalone import OnJob
from nestling.pipeline.services import Services
from nestling.pipeline.watch import captures

# More than one person labels at a sitting. The next list is better for a run in between.
MAX_COUNT = 1000


def suggest(
    services: Services,
    version: int,
    run: Run,
    count: int,
    source: tuple[str, Sequence[Row]] | None,
    settings: Settings,
    on_poll: OnJob,
) -> SuggestionList:
    """`source` is a name with its images in S3. Without one, they come from the captures."""
    bucket, project = services.bucket, run.project
    spec = TrafficJobSpec(version=version, run=run.id, count=count, cached=_can_cache(services, run))
    rows = source[1] if source else []
    if source:
        spec.source = source[0]
    elif files := captures.list_captures(services, project):
        spec.files, _ = captures.sample_files(files)
    else:
        live = services.projects.history(project).last_live
        why = (
            "Nothing has been captured yet." if not live or live.capture else captures.how_to_capture(project)
        )
        raise InputError(f"{why} Or name a folder or an S3 prefix to choose from.")
    ledger = ProjectKeys(project).ledger_of(read_plan(bucket, run.id).split_round)
    labelled = [(bucket.head(key) or {}).get("ETag") for key in (ledger, given(project))]
    inputs = spec.model_dump(mode="json"), list(map(astuple, rows)), labelled, code.publish(bucket)
    keys = SuggestionKeys(project, digest(*inputs)[:ID_LENGTH])
    if not bucket.head(keys.result):
        bucket.write_lines(keys.rows, Row, rows)
        captures.store_spec(services, keys.spec, spec)
        hosts = settings.processing
        if source and spec.cached:
            embedding = captures.traffic_job(services, project, keys, "embed_set", hosts, hosts.instances)
            replace(embedding, has_result=lambda: True).run(on_poll)  # It writes only to the cache.
        captures.traffic_job(services, project, keys, "suggest", hosts).run(on_poll)
    return bucket.read(keys.result, SuggestionList)


def _can_cache(services: Services, run: Run) -> bool:
    """Whether its model reads the backbone, which is still there and gives all that today's cache holds."""
    if run.recipe and run.recipe.has_own_network:
        return False
    keys = RunKeys(run.id)
    backbone = read_plan(services.bucket, run.id).backbone_key
    rich = features_key(keys.split("train", ".npy"))
    return all(map(services.bucket.head, (layout.backbone_graph(backbone), rich)))


def to_csv(found: SuggestionList, copies: Mapping[str, str], settings: LabelSettings) -> bytes:
    """`copies` has the path of each image's copy, by its URI."""
    cell = LABEL_RULES[found.task].as_cell
    return label_csv(
        ["source-ref", "label", "human-annotated", "split", "reason", "file"],
        ([i.uri, cell(i.names), "no", i.split, i.reason, copies.get(i.uri, "")] for i in found.images),
        settings,
    )


def to_tasks(found: SuggestionList, copies: Mapping[str, str], settings: LabelSettings) -> bytes:
    """For Label Studio, which serves the copies as local files."""
    group = {name: "" for name in [settings.group_column] if name}

    def task(image: SuggestedImage) -> dict[str, object]:
        address = f"/data/local-files/?d={quote(copies[image.uri])}" if image.uri in copies else image.uri
        names = {"from_name": label_field(settings), "to_name": "photo"}
        result = names | {"type": "choices", "value": {"choices": image.names}}
        return {
            "data": group | {"image": address, "split": image.split, "reason": image.reason},
            "predictions": [
                {"model_version": str(found.version), "score": image.confidence, "result": [result]}
            ],
        }

    return json.dumps(list(map(task, found.images)), indent=1, ensure_ascii=False).encode()


def to_interface(found: SuggestionList, settings: LabelSettings) -> bytes:
    """The labelling interface that those tasks need."""
    view, choice = Element("View"), "multiple" if LABEL_RULES[found.task].field == "labels" else "single"
    SubElement(view, "Image", name="photo", value="$image")
    SubElement(view, "Header", value="$reason")
    choices = SubElement(view, "Choices", name=label_field(settings), toName="photo", choice=choice)
    for name in found.classes:
        SubElement(choices, "Choice", value=name)
    indent(view)
    return f"{tostring(view, 'unicode')}\n".encode()
