"""The panels, put together under a heading that says how the search went."""

from collections import Counter
from collections.abc import Sequence
from textwrap import shorten, wrap
from typing import Any

import altair as alt

from nestling.aws.tuning.jobs import TuningJob
from nestling.reports.tuning import curves, hyperparameters, results
from nestling.reports.tuning.board import GAP, INK, MUTED, Board, notice
from nestling.reports.tuning.parameters import shown
from nestling.reports.tuning.search import Search

_LINE = 170
_CONFIG: dict[str, Any] = {
    "font": "system-ui, -apple-system, 'Segoe UI', Roboto, sans-serif",
    "view": {"stroke": None},
    # Only marks with a description of their own are read out; Vega's would recite internal fields.
    "mark": {"aria": False},
    "title": {
        "anchor": "start",
        "frame": "group",
        "color": INK,
        "subtitleColor": MUTED,
        "subtitleFontSize": 11,
    },
    "axis": {
        "gridColor": "#eef0f3",
        "domainColor": "#cbd2d9",
        "tickColor": "#cbd2d9",
        "labelColor": MUTED,
        "titleColor": MUTED,
        "titleFontWeight": "normal",
        "labelFlush": False,
        "labelOverlap": True,
    },
    "legend": {
        "orient": "top",
        "direction": "horizontal",
        "titleOrient": "left",
        "labelFontSize": 11,
        "columnPadding": 14,
        "padding": 10,
    },
}


def draw(search: Search, job_metrics: Sequence[str] = ()) -> alt.VConcatChart:
    metrics = {f"curve{n}": metric for n, metric in enumerate(curves.chosen_metrics(search, job_metrics))}
    if not search.trials:
        return _page(search, [[notice("Trials", "No trial has started.", columns=3, height=60)]])
    board = Board(search, [*results.BRUSHES, *hyperparameters.fields(search)])
    datasets = {name: curves.curve_rows(search, metric) for name, metric in metrics.items()}
    panels = hyperparameters.hyperparameter_panels(board)
    rows = [
        [results.over_time(board), results.in_order(board), results.distribution(board)],
        *(panels[start : start + 3] for start in range(0, len(panels), 3)),
        [results.ranking(board), results.what_mattered(board)],
        *(curves.curve_panels(board, name, metric, datasets[name]) for name, metric in metrics.items()),
    ]
    return _page(search, rows, datasets={"trials": board.rows, **datasets}, params=board.selections())


def _page(search: Search, rows: list[list[Any]], **shared: Any) -> alt.VConcatChart:
    lines = [line for sentence in _summary(search) for line in wrap(sentence, _LINE)]
    title = alt.Title(
        _headline(search), subtitle=lines, fontSize=20, subtitleFontSize=13, subtitleLineHeight=19, offset=18
    )
    # Plain specs, since alt.layer and alt.hconcat copy every panel several times over, which takes seconds.
    stack: Any = [alt.HConcatSpecGenericSpec(hconcat=row, spacing=GAP, bounds="flush") for row in rows]
    return alt.VConcatChart(vconcat=stack, title=title, config=_CONFIG, padding=16, spacing=28, **shared)


def _headline(search: Search) -> str:
    if not search.ranked:
        return f"No {search.objective.metric} " + (
            "yet" if any(j.running for j in search.jobs) else "was reported"
        )
    best = "Lowest" if search.objective.minimises else "Highest"
    return f"{best} {search.objective.metric}: {shown(search.ranked[0].objective)}"


def _summary(search: Search) -> list[str]:
    lines = []
    for best in search.ranked[:1]:
        values = ", ".join(f"{p.name} = {shown(p.value(best))}" for p in search.parameters)
        cut_short = "" if best.status == "Completed" else f" ({_in_words(best.status)})"
        lines.append(f"Reached by {best.name}{cut_short}, with {values}.")
    lines += map(_about, search.jobs)
    if any(job.transfers for job in search.jobs):
        lines.append(
            "A warm start used TransferLearning, so the jobs may have been scored on different data."
        )
    if search.series and not any(search.series.values()):
        lines.append(
            "CloudWatch holds no logs or metrics for these trials: they have expired, or not arrived."
        )
    if search.trials:
        lines.append(
            "Drag over points to select trials; click that panel to let go. Point at a trial to trace it."
        )
    return lines


def _about(job: TuningJob) -> str:
    strategy = job.description["HyperParameterTuningJobConfig"]["Strategy"]
    counts = Counter(_in_words(trial.status) for trial in job.trials)
    trials = ", ".join(f"{count} {status}" for status, count in counts.most_common()) or "none"
    parents = f", warm-started from {', '.join(job.parents)}" if job.parents else ""
    reason = shorten(job.description.get("FailureReason", ""), 300)
    return f"{job.name}: {strategy} search, {_in_words(job.status)}{parents}. Trials: {trials}. {reason}"


def _in_words(status: str) -> str:
    return "running" if status == "InProgress" else status.lower()
