"""What a run will take on AWS, in minutes and dollars. docs/aws.md gives the assumptions."""

import math
import re
from typing import NamedTuple

from pydantic import BaseModel

from nestling.core.models.backbones import BackboneConfig
from nestling.core.models.selection import candidate_configs
from nestling.core.models.students import student_minutes
from nestling.core.settings import Settings
from nestling.core.wording import counted

# A job waits about this long for its host. The wait is billed only in part, and is counted whole.
START_MINUTES = 5
GFLOP_PER_VCPU_MINUTE = 1600
# For each million images. They do not shrink with more hosts.
SPLIT_MINUTES, TRAIN_MINUTES, EVALUATE_MINUTES = 15, 15, 5
# On demand in us-east-1.
DOLLARS_PER_VCPU_HOUR = {"c5": 0.051, "c6i": 0.051, "m5": 0.0575, "m6i": 0.0575, "r5": 0.0756}
# Hosts differ in speed, so a job should be planned to take no more than this share of its limit.
MARGIN = 0.8


class RunCost(BaseModel):
    new_images: int
    """How many the cache lacks. For a large run that is told from a sample."""
    hosts: int
    """How many times the run waits for hosts to start."""
    minutes: int
    dollars: float | None
    """None if the price of one of its instance types is not known."""
    summary: str
    """It names any work that is left out, since its time cannot be estimated."""
    warning: str | None
    """Why Process may be stopped before it has finished."""


class _Job(NamedTuple):
    instance_type: str
    hosts: int
    minutes: float


def estimate(settings: Settings, config: BackboneConfig, images: int, new: int, prepared: bool) -> RunCost:
    """`prepared` says that the stack has the backbone."""
    processing, training, millions = settings.processing, settings.training, images / 1e6
    embedding, splitting = _embedding_minutes(settings, config, new), SPLIT_MINUTES * millions
    jobs = [] if prepared else [_Job(processing.instance_type, 1, 1)]
    if new:
        jobs.append(_Job(processing.instance_type, processing.instances, embedding))
    # A student's minutes are those of one core.
    student = (
        student_minutes(images) / _vcpus(training.instance_type) if settings.model.prefer == "size" else 0
    )
    jobs += [
        _Job(processing.instance_type, 1, splitting),
        _Job(training.instance_type, training.instances, TRAIN_MINUTES * millions + student),
        _Job(settings.evaluation.instance_type, 1, EVALUATE_MINUTES * millions),
    ]
    dollars = sum(_hourly(job.instance_type) * job.hosts * (START_MINUTES + job.minutes) / 60 for job in jobs)
    minutes = math.ceil(sum(START_MINUTES + job.minutes for job in jobs))
    price = "" if math.isnan(dollars) else f" and ${dollars:,.2f}"
    apart = f", apart from {' and '.join(left)}" if (left := _not_estimated(settings)) else ""
    return RunCost(
        new_images=new,
        hosts=len(jobs),
        minutes=minutes,
        dollars=round(dollars, 2) if price else None,
        summary=f"With {counted(new, 'new image')}, it would take about {minutes:,} minutes{price} "
        f"on AWS{apart}.",
        warning=_too_slow(settings, config, new),
    )


def _not_estimated(settings: Settings) -> list[str]:
    script = bool(settings.training.entry_point)
    work = {
        "your own script": script,
        "fine-tuning": (settings.training.mode == "finetune" or settings.model.prefer == "accuracy")
        and not script,
        "the other backbone configurations": bool(candidate_configs(settings)),
        "further trials": settings.tuning.trials > 1,
    }
    return [name for name, applies in work.items() if applies]


def _too_slow(settings: Settings, config: BackboneConfig, new: int) -> str | None:
    job, minutes = settings.processing, _embedding_minutes(settings, config, new)
    if minutes <= MARGIN * job.max_minutes:
        return None
    hosts = math.ceil(job.instances * minutes / (MARGIN * job.max_minutes))
    return (
        f"Embedding {new:,} images would take about {minutes:,.0f} minutes on {job.instances} of "
        f"{job.instance_type}, and Process is stopped after {job.max_minutes:,}. Set processing.instances to "
        f"{hosts:,}, or raise processing.max_minutes. If it is stopped, `nestling retry` goes on from there."
    )


def _embedding_minutes(settings: Settings, config: BackboneConfig, new: int) -> float:
    job = settings.processing
    return new * config.gflop / (GFLOP_PER_VCPU_MINUTE * _vcpus(job.instance_type) * job.instances)


def _vcpus(instance_type: str) -> int:
    size = re.search(r"\.(\d*)xlarge$", instance_type)
    return 4 * max(int(size[1] or 1), 1) if size else 2


def _hourly(instance_type: str) -> float:
    return DOLLARS_PER_VCPU_HOUR.get(instance_type.split(".")[1], math.nan) * _vcpus(instance_type)
