"""The serving rows of benchmarks.speed: how soon a live version answers, and how many it answers."""

import tarfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import urllib3
from botocore.config import Config
from botocore.exceptions import ClientError

from benchmarks.comparing import Table, baseline
from nestling.core.runs.run import Plan
from nestling.core.storage.layout import RunKeys, S3Uri
from nestling.pipeline.jobs.requests import Requests
from nestling.serving.engines import HEAD_FILE
from tests.containers import images
from tests.containers.replay import Container
from tests.e2e.laptop import Laptop

WARM_UP, CLIENTS = 5, 8
Ask = Callable[[bytes], bool]


class Live:
    """`approval` is what `nestling approve` printed."""

    def __init__(self, laptop: Laptop, approval: dict[str, Any], photos: list[Path], table: Table) -> None:
        self._laptop, self._approval, self._photos, self._table = laptop, approval, photos, table
        self._bodies = [photo.read_bytes() for photo in photos]
        config = Config(retries={"total_max_attempts": 1}, max_pool_connections=100)
        self._runtime = laptop.clients.session.client(
            "sagemaker-runtime", endpoint_url=laptop.env["AWS_ENDPOINT_URL"], config=config
        )

    def one_at_a_time(self, what: str) -> None:
        waits, answered = zip(*map(self._timed, self._bodies), strict=True)
        assert all(answered)
        both = (baseline("saved_model", *self._photos[:100], onednn=on)[1] for on in (True, False))
        ours, theirs = _milliseconds(waits), min(_milliseconds(each["seconds"]) for each in both)
        words = ("{:.0f} and {:.0f} ms".format(*each) for each in (ours, theirs))
        self._table.add(f"{what}, p50 and p99", *words, theirs[0] / ours[0])

    def many_at_once(self, run: str, scratch: Path) -> None:
        bucket, (release,) = self._laptop.services.bucket, self._approval["releases"]
        artifact = bucket.download(S3Uri.parse(release["artifact"]).key, scratch / "served.tar.gz")
        with tarfile.open(artifact) as archive:
            archive.extractall(scratch / "served", filter="data")
        graph = next(file for file in (scratch / "served").glob("*.onnx") if file.name != HEAD_FILE)
        self._throughput("the laptop's endpoint", self._ask, graph)

        host = Container(self._laptop, images.build("serving", scratch / "image"), scratch / "ml")
        # On AWS, Verify would have packed these with the model.
        install = ("pip", "install", "--no-config", "--no-deps", "--python", scratch / "image")
        images.call(images.UV, *install, "-r", images.SERVING)
        plan = bucket.read(RunKeys(run).plan, Plan)
        container = Requests(self._laptop.services.stack, plan.project, plan.code).container("s3://unread/a")
        offline = {"PIP_NO_INDEX": "1"}
        with host.serving(artifact, container["Environment"] | offline) as (_, address):
            pool, headers = urllib3.PoolManager(maxsize=CLIENTS), {"Content-Type": "image/jpeg"}

            def ask(body: bytes) -> bool:
                reply = pool.request("POST", f"{address}/invocations", body=body, headers=headers)
                return reply.status == 200

            assert ask(self._bodies[0]), host.log
            self._throughput("nginx and gunicorn", ask, graph)

    def too_many_at_once(self) -> None:
        with ThreadPoolExecutor(100) as pool:
            refusals = [wait for wait, answered in pool.map(self._timed, self._bodies[:100]) if not answered]
        slowest = f"the slowest in {max(refusals, default=0):.2f} s"
        self._table.add("100 requests at once", f"{len(refusals)} refused", "", len(refusals) / 100, slowest)

    def _throughput(self, server: str, ask: Ask, graph: Path) -> None:
        began = time.perf_counter()
        with ThreadPoolExecutor(CLIENTS) as pool:
            errors = sum(not answered for answered in pool.map(ask, self._bodies))
        rate = len(self._bodies) / (time.perf_counter() - began)
        bare = baseline("throughput", graph, *self._photos)[1]["per_second"]
        rates = (f"{each:.1f} a second" for each in (rate, bare))
        self._table.add(f"{CLIENTS} clients, {server}", *rates, rate / bare, f"{errors} errors")

    def _ask(self, body: bytes) -> bool:
        try:
            request = {"EndpointName": self._approval["endpoint"], "ContentType": "image/jpeg"}
            self._runtime.invoke_endpoint(**request, Body=body)["Body"].read()
        except ClientError:
            return False
        return True

    def _timed(self, body: bytes) -> tuple[float, bool]:
        began = time.perf_counter()
        answered = self._ask(body)
        return time.perf_counter() - began, answered


def _milliseconds(waits: Sequence[float]) -> list[float]:
    """The median and the 99th percentile."""
    return list(np.percentile(waits[WARM_UP:], [50, 99]) * 1000)
