"""Lays the panels out under a heading that says how the search went, and writes the chart as HTML."""

import html
import json
from collections import Counter
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from string import Template
from textwrap import shorten, wrap
from typing import Any

import altair as alt
import vl_convert

from nestling.aws.tuning.jobs import TuningJob
from nestling.reports.tuning import panels
from nestling.reports.tuning.axes import WIDTH
from nestling.reports.tuning.linking import FAINT, GAP, INK, MUTED, LinkedPanels, placeholder
from nestling.reports.tuning.results import TuningResults, format_value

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
_DARK_COLOURS = {
    **dict.fromkeys((INK, "#000", "black"), "#e5eae8"),
    MUTED: "#9eaba7",
    FAINT: "#56625f",
    "white": "#1b201f",
    "#eef0f3": "#2a3130",
    "#f0f2f5": "#252b2a",
    "#e4e7eb": "#39423f",
}
_PAGE = Template("""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; script-src 'unsafe-inline' 'unsafe-eval';
    style-src 'unsafe-inline'; img-src data: blob:">
<title>$title</title>
<link rel="icon" href="data:,">
<style>
  :root { color-scheme: light dark; }
  body { margin: 0; background: light-dark(#fff, #1b201f); font-family: system-ui, sans-serif; }
  /* It is never scaled, since Vega finds what is under the pointer by its real size. */
  #chart { display: block; width: max-content; margin: 8px auto; user-select: none; }
  @media (prefers-color-scheme: dark) {
    #chart svg { background: none !important; }
    $dark
  }
  /* These lie over the trials, which must still answer to the pointer. */
  #chart g[class*="_brush"] path, #chart g[class*="_hovered_"] path { pointer-events: none; }
  #vg-tooltip-element td.key { max-width: 280px !important; }
</style>
<div id="chart"></div>
<noscript>The charts need JavaScript.</noscript>
<script type="application/json" id="spec">$spec</script>
<script>$libraries</script>
<script>$script</script>
</html>
""")


def draw(results: TuningResults, job_metrics: Sequence[str] = ()) -> alt.VConcatChart:
    metrics = {f"curve{n}": metric for n, metric in enumerate(panels.metrics_to_draw(results, job_metrics))}
    if not results.trials:
        return _stacked(results, [[placeholder("Trials", "No trial has started.", columns=3, height=60)]])
    linked = LinkedPanels(results, [*panels.BRUSHES, *panels.hyperparameter_fields(results)])
    datasets = {name: panels.curve_rows(results, metric) for name, metric in metrics.items()}
    tuned = panels.hyperparameter_panels(linked)
    rows = [
        [
            panels.objective_over_time(linked),
            panels.objective_by_trial(linked),
            panels.objective_histogram(linked),
        ],
        *(tuned[start : start + 3] for start in range(0, len(tuned), 3)),
        [panels.ranking_table(linked), panels.importance_bars(linked)],
        *(panels.curve_panels(linked, name, metric, datasets[name]) for name, metric in metrics.items()),
    ]
    return _stacked(results, rows, datasets={"trials": linked.rows, **datasets}, params=linked.selections())


def _stacked(results: TuningResults, rows: list[list[Any]], **shared: Any) -> alt.VConcatChart:
    lines = [line for sentence in _summary(results) for line in wrap(sentence, _LINE)]
    title = alt.Title(
        _headline(results), subtitle=lines, fontSize=20, subtitleFontSize=13, subtitleLineHeight=19, offset=18
    )
    # Plain specs, since alt.layer and alt.hconcat copy every panel several times over, which takes seconds.
    stack: Any = [alt.HConcatSpecGenericSpec(hconcat=row, spacing=GAP, bounds="flush") for row in rows]
    return alt.VConcatChart(vconcat=stack, title=title, config=_CONFIG, padding=16, spacing=28, **shared)


def _headline(results: TuningResults) -> str:
    if not results.best:
        return f"No {results.objective.metric} " + (
            "yet" if any(j.running for j in results.jobs) else "was reported"
        )
    best = "Lowest" if results.objective.minimises else "Highest"
    return f"{best} {results.objective.metric}: {format_value(results.best.objective)}"


def _summary(results: TuningResults) -> list[str]:
    lines = []
    if best := results.best:
        values = ", ".join(f"{p.name} = {format_value(p.value(best))}" for p in results.parameters)
        cut_short = "" if best.status == "Completed" else f" ({_in_words(best.status)})"
        lines.append(f"Reached by {best.name}{cut_short}, with {values}.")
    lines += map(_job_summary, results.jobs)
    if any(job.is_transfer_learning for job in results.jobs):
        lines.append(
            "A warm start used TransferLearning. Its parents may have been scored on different data, "
            "so their trials are shown but do not compete."
        )
    if results.series and not any(results.series.values()):
        lines.append(
            "CloudWatch holds no logs or metrics for these trials: they have expired, or not arrived."
        )
    if results.trials:
        lines.append(
            "Drag over points to select trials; click that panel to let go. Point at a trial to trace it."
        )
    return lines


def _job_summary(job: TuningJob) -> str:
    strategy = job.description["HyperParameterTuningJobConfig"]["Strategy"]
    counts = Counter(_in_words(trial.status) for trial in job.trials)
    trials = ", ".join(f"{count} {status}" for status, count in counts.most_common()) or "none"
    parents = f", warm-started from {', '.join(job.parents)}" if job.parents else ""
    reason = shorten(job.description.get("FailureReason", ""), 300)
    return f"{job.name}: {strategy} search, {_in_words(job.status)}{parents}. Trials: {trials}. {reason}"


def _in_words(status: str) -> str:
    return "running" if status == "InProgress" else status.lower()


def to_html(chart: alt.TopLevelMixin, title: str = "Tuning") -> str:
    """A chart as one HTML page that needs no network."""
    # With no "<" left, nothing in the data can end the script element.
    spec = json.dumps(chart.to_dict(validate=False), separators=(",", ":")).replace("<", "\\u003c")
    dark = " ".join(
        f'#chart [{part}="{light}"] {{ {part}: {instead}; }}'
        for light, instead in _DARK_COLOURS.items()
        for part in ("fill", "stroke")
    )
    return _PAGE.substitute(
        title=html.escape(title), spec=spec, libraries=_libraries(), dark=dark, script=_script()
    )


def _script() -> str:
    layout = json.dumps({"width": WIDTH, "gap": GAP})
    return f"const PANEL = {layout};\n{Path(__file__).with_name('page.js').read_text('utf-8')}"


@cache
def _libraries() -> str:
    return vl_convert.javascript_bundle(None)  # type: ignore[arg-type]
