"""Choosing what to label next, with processing jobs.

A list is named by its inputs, so asking for it again joins the running job, or reads the finished one.
"""

from collections.abc import Callable, Sequence
from dataclasses import astuple

from nestling.core.dataset.patches import features_key
from nestling.core.dataset.rows import Row
from nestling.core.errors import InputError
from nestling.core.runs.run import Plan, Run
from nestling.core.runs.steps import JobRef
from nestling.core.settings import Settings
from nestling.core.storage import layout
from nestling.core.storage.archives import digest
from nestling.core.storage.layout import ProjectKeys, RunKeys
from nestling.core.traffic.documents import SuggestionList, TrafficJobSpec
from nestling.core.traffic.keys import ID_LENGTH, SuggestionKeys, given
from nestling.pipeline.jobs import code
from nestling.pipeline.jobs.direct import run_to_end
from nestling.pipeline.services import Services
from nestling.pipeline.watch import orders
from nestling.pipeline.watch.orders import Ordered

# More than one person labels at a sitting. The next list is better for a run in between.
MAX_COUNT = 1000


def suggest(
    services: Services,
    project: str,
    count: int,
    source: tuple[str, Sequence[Row]] | None,
    settings: Settings,
    waiting: Callable[[JobRef], object],
) -> SuggestionList:
    """`source` is a name with its images in S3. Without one, they come from the captures."""
    bucket, (release, run) = services.bucket, orders.live(services, project)
    order, rows = (
        TrafficJobSpec(version=release.version, run=run.id, count=count),
        source[1] if source else [],
    )
    order.cached = _can_cache(services, run)
    if source:
        order.source = source[0]
    elif files := orders.captures(services, project):
        order.files, _ = orders.within_limit(files)
    else:
        why = "Nothing has been captured yet." if release.capture else orders.how_to_capture(project)
        raise InputError(f"{why} Or name a folder or an S3 prefix to choose from.")
    labelled = [(bucket.head(key) or {}).get("ETag") for key in (ProjectKeys(project).ledger, given(project))]
    inputs = order.model_dump(mode="json"), list(map(astuple, rows)), labelled, code.publish(bucket)
    keys = SuggestionKeys(project, digest(*inputs)[:ID_LENGTH])
    if not bucket.head(keys.result):
        bucket.write_lines(keys.rows, Row, rows)
        orders.place(services, keys.order, order)
        hosts = settings.processing
        if source and order.cached:
            embedding = Ordered(services, project, keys, "embed_set", hosts, hosts.instances)
            step = embedding.rejoin(lambda: True)
            run_to_end(services, step, embedding.job, starting=embedding.starting, waiting=waiting)
        choosing = Ordered(services, project, keys, "suggest", hosts)
        run_to_end(services, choosing.rejoin(), choosing.job, starting=choosing.starting, waiting=waiting)
    return bucket.read(keys.result, SuggestionList)


def _can_cache(services: Services, run: Run) -> bool:
    """Whether its backbone is still there, and gives all that today's cache holds."""
    keys = RunKeys(run.id)
    backbone = services.bucket.read(keys.plan, Plan).backbone_key
    rich = features_key(keys.split("train", ".npy"))
    return all(map(services.bucket.head, (layout.backbone_graph(backbone), rich)))
