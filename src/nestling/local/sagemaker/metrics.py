"""A training job's metrics, which SageMaker finds in its log."""

import math
import time
from collections.abc import Callable
from contextlib import suppress

import regex

from nestling.local.messages import Document, invalid
from nestling.local.sagemaker.jobs import Job


def check_metrics(request: Document) -> None:
    for definition in request["AlgorithmSpecification"].get("MetricDefinitions", []):
        with suppress(regex.error):
            if regex.compile(definition["Regex"]).groups:
                continue
        raise invalid(f"The Regex of metric {definition['Name']} must be valid and capture one group.")


def metric_reader(job: Job) -> Callable[[str], None]:
    definitions = job.record["AlgorithmSpecification"].get("MetricDefinitions", [])
    patterns = {each["Name"]: regex.compile(each["Regex"]) for each in definitions}

    def read(line: str) -> None:
        for name, pattern in patterns.items():
            with suppress(TimeoutError, TypeError, ValueError):
                if (found := pattern.search(line, timeout=1)) and math.isfinite(value := float(found[1])):
                    job.metrics[name].append((time.time(), value))
                    job.cloud.monitoring.measure(
                        "/aws/sagemaker/TrainingJobs", {"TrainingJobName": job.name}, {name: value}
                    )

    return read
