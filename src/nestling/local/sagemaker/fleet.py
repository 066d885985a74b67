"""The instances behind an endpoint, and which of them gets each request."""

import random
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

from nestling.local.messages import Document, ServiceError, invalid
from nestling.local.sagemaker.cloud import Cloud
from nestling.local.sagemaker.instance import Instance, Unhealthy

# Requests that one instance may be working on or have waiting. Any more are refused at once.
_BACKLOG = 32


class Fleet:
    """The instances of one endpoint configuration. A plan is its name, and its variants with their models."""

    def __init__(self, cloud: Cloud, endpoint: str, plan: Document) -> None:
        self.config_name: str = plan["EndpointConfigName"]
        self.variants: dict[str, Document] = {each["VariantName"]: each for each in plan["Variants"]}
        self.instances = {
            name: [
                Instance(
                    *(cloud, variant["Serving"], f"/aws/sagemaker/Endpoints/{endpoint}", name),
                    patience=variant.get("ContainerStartupHealthCheckTimeoutInSeconds", 480),
                )
                for _ in range(variant.get("InitialInstanceCount", 1))
            ]
            for name, variant in self.variants.items()
        }
        self.busy = {instance: 0 for instances in self.instances.values() for instance in instances}

    def start(self, as_role: bool = True) -> None:
        def start_one(variant: str, instance: Instance) -> None:
            try:
                instance.start(as_role)
            except Unhealthy as error:
                raise invalid(
                    f"The primary container for production variant {variant} {error.message}"
                ) from error

        try:
            with ThreadPoolExecutor() as pool:
                starts = [
                    pool.submit(start_one, name, each)
                    for name, some in self.instances.items()
                    for each in some
                ]
            for start in starts:
                start.result()
        except Exception:
            self.close()
            raise

    def close(self) -> None:
        for instance in self.busy:
            instance.close()


class Route(NamedTuple):
    config_name: str
    variant: Document
    instance: Instance


class TrafficRouter:
    """Shares requests between the serving (blue) fleet and, during an update, the new (green) one."""

    def __init__(self, fleet: Fleet) -> None:
        self._blue = fleet
        self._green: Fleet | None = None
        self._share = self._owed = 0.0
        self._changed = threading.Condition()

    def shift(self, green: Fleet, share: float) -> None:
        with self._changed:
            self._green, self._share = green, share

    def settle(self, keep_green: bool) -> Fleet | None:
        """Send everything to one fleet, and return the other."""
        with self._changed:
            spare, self._green, self._share = self._green, None, 0.0
            if keep_green and spare:
                self._blue, spare = spare, self._blue
            return spare

    def drain(self, fleet: Fleet | None = None) -> None:
        """Shut down a fleet that gets no new requests, once it has answered those that it has."""
        leaving = fleet or self._blue
        with self._changed:
            self._changed.wait_for(lambda: not any(leaving.busy.values()))
        leaving.close()

    @contextmanager
    def route(self, target_variant: str | None) -> Iterator[Route]:
        with self._changed:
            fleet = self._next_fleet()
            weights = [variant.get("InitialVariantWeight", 1) for variant in fleet.variants.values()]
            name = target_variant or random.choices(list(fleet.variants), weights)[0]
            if name not in fleet.variants:
                raise ServiceError("ValidationError", f"Variant {name} not found for Request")
            instance = min(fleet.instances[name], key=lambda each: (fleet.busy[each], random.random()))
            most = fleet.variants[name].get("ServerlessConfig", {}).get("MaxConcurrency", _BACKLOG)
            if fleet.busy[instance] >= most:
                raise ServiceError(
                    "ThrottlingException", f"The endpoint is busy with {most} requests. Retry.", 429
                )
            fleet.busy[instance] += 1
        try:
            yield Route(fleet.config_name, fleet.variants[name], instance)
        finally:
            with self._changed:
                fleet.busy[instance] -= 1
                self._changed.notify_all()

    def _next_fleet(self) -> Fleet:
        """Counting instead of drawing lots gives a canary its share of even a few requests."""
        self._owed += self._share
        if self._green and self._owed >= 1:
            self._owed -= 1
            return self._green
        return self._blue
