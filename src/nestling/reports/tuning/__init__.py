"""Charts of SageMaker tuning jobs, nestling's or anyone's, for notebooks and for `nestling report`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import altair as alt
import boto3
from altair.utils.schemapi import debug_mode
from platformdirs import user_cache_path

from nestling.aws.clients import Clients
from nestling.reports.tuning.frames import Frames, metrics_frame, trials_frame
from nestling.reports.tuning.layout import draw
from nestling.reports.tuning.page import to_html
from nestling.reports.tuning.search import Search, load_search

__all__ = ["Frames", "to_html", "tuning_chart", "tuning_frames"]


def tuning_chart(
    jobs: Any,
    session: boto3.Session | Clients | None = None,
    *,
    trials_only: bool = False,
    job_metrics: str | Sequence[str] | None = None,
    cache: Path | bool = True,
) -> alt.VConcatChart:
    """Linked charts of tuning jobs and their warm-start parents.

    `jobs` is a name, an ARN or a SageMaker SDK object, or a list of them. `job_metrics` names metrics to draw
    beside the objective, and `trials_only` reads no metrics at all. Finished trials' metrics are kept in
    `cache`: a folder, True for the user's cache folder, or False.
    """
    search = _load(jobs, session, trials_only, cache)
    # Altair would otherwise check every part against its schema as it is made, and again when it is shown.
    with debug_mode(False):
        return draw(search, [job_metrics] if isinstance(job_metrics, str) else job_metrics or ())


def tuning_frames(
    jobs: Any,
    session: boto3.Session | Clients | None = None,
    *,
    trials_only: bool = False,
    cache: Path | bool = True,
) -> Frames:
    """The trials and the metrics behind `tuning_chart`, which describes the arguments."""
    search = _load(jobs, session, trials_only, cache)
    return Frames(trials_frame(search), metrics_frame(search))


def _load(
    jobs: Any, session: boto3.Session | Clients | None, trials_only: bool, cache: Path | bool
) -> Search:
    clients = session if isinstance(session, Clients) else Clients(session)
    folder = user_cache_path("nestling") / "trials" if cache is True else Path(cache) if cache else None
    return load_search(clients, jobs, trials_only=trials_only, cache=folder)
