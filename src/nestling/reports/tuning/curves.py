"""Panels of what the trials measured as they ran."""

import difflib
import math
from collections.abc import Sequence
from typing import Any

import altair as alt

from nestling.aws.tuning.metrics import UTILISATION, patterns
from nestling.core.errors import InputError
from nestling.reports.tuning.axes import Span, clock
from nestling.reports.tuning.board import HOVERED, IS_HOVERED, Board, Row, if_hovered, panel
from nestling.reports.tuning.search import Search

_USE = dict(
    zip(
        UTILISATION,
        (
            ("CPU use", "% of one core"),
            ("Memory use", "%"),
            ("GPU use", "% of one GPU"),
            ("GPU memory use", "%"),
        ),
        strict=True,
    )
)
_MOST_POINTS = 4000
"""In one panel. Beyond this a browser grows slow, and nothing more can be seen."""
_HEIGHT = 170


def chosen_metrics(search: Search, job_metrics: Sequence[str]) -> list[str]:
    """The objective, the metrics asked for, then the hosts' use. Those with no readings are left out."""
    defined = {search.objective.metric, *UTILISATION, *(name for t in search.trials for name in patterns(t))}
    for name in job_metrics:
        if name not in defined and search.trials:
            nearest = difflib.get_close_matches(name, defined, n=1, cutoff=0)[0]
            raise InputError(f"job_metrics: these jobs define no metric {name}. Did you mean {nearest}?")
    wanted = dict.fromkeys([search.objective.metric, *job_metrics, *UTILISATION])
    return [name for name in wanted if any(name in series for series in search.series.values())]


def curve_rows(search: Search, metric: str) -> list[Row]:
    curves = {trial: series[metric] for trial, series in search.series.items() if metric in series}
    most = max(_MOST_POINTS // len(curves), 8)
    rows = []
    for trial, readings in curves.items():
        # Every nth reading counting back from the last, which is the result, and the first.
        kept = {0, *range(len(readings) - 1, 0, -math.ceil(len(readings) / most))}
        for number in sorted(kept):
            time, value = readings[number]
            seconds = round(time - readings[0][0], 3)
            rows.append(
                {"trial": trial, "step": number + 1, "at": time * 1000, "after": seconds, "value": value}
            )
    return rows


def curve_panels(board: Board, name: str, metric: str, rows: list[Row]) -> list[Any]:
    """`rows`, which the chart holds as the dataset `name`, by relative and by absolute time."""
    title, unit = _USE.get(metric, (metric, None))
    values = [row["value"] for row in rows]
    span = Span.of([0, *values], log=False) if unit else Span.of(values)
    y = alt.Y("value:Q", scale=span.scale(), axis=span.axis(unit or metric, minExtent=38, maxExtent=38))
    views = {
        "after": (_from_zero("after", rows, "Seconds"), "Since each trial's first reading"),
        "at": (clock("at", (row["at"] for row in rows), "Time"), "By the clock"),
    }
    if not unit:
        views = {"step": (_from_zero("step", rows, "Reading"), "Reading by reading"), **views}
    return [
        panel(_lines(board, name, view, x, y), title, about, 3 / len(views), _HEIGHT)
        for view, (x, about) in views.items()
    ]


def _from_zero(field: str, rows: list[Row], title: str) -> alt.X:
    span = Span(0, max(row[field] for row in rows) or 1)
    whole: dict[str, Any] = {"tickMinStep": 1} if field == "step" else {}
    return alt.X(f"{field}:Q", scale=span.scale(-0.02), axis=alt.Axis(title=title, tickCount=6, **whole))


def _lines(board: Board, name: str, view: str, x: alt.X, y: alt.Y) -> list[alt.Chart]:
    looked_up = [field for field in board.rows[0] if field != "trial" and not field.endswith("_text")]
    base = (
        alt.Chart(alt.NamedData(name))
        .transform_lookup("trial", from_=alt.LookupData(alt.NamedData("trials"), "trial", looked_up))
        .transform_filter(board.selected)
        .encode(x=x, y=y, detail="trial:N")
    )
    faint = min(0.55, 3 / len(board.rows) ** 0.5)
    lines = base.mark_line(strokeWidth=1.5, opacity=faint).encode(color=board.colour(), order="step:Q")
    # The dot shows a metric that was printed only once, which makes no line.
    ends = (
        base.transform_joinaggregate(last="max(step)", groupby=["trial"])
        .transform_filter("datum.step == datum.last")
        .mark_circle(opacity=0.9, cursor="pointer")
        .encode(color=board.colour(), size=alt.SizeValue(24, condition=if_hovered(110)), tooltip="tip:N")
    )
    # A wide, unseen line is easier to point at than the thin one.
    reach = base.mark_line(strokeWidth=8, opacity=0, cursor="pointer").encode(order="step:Q", tooltip="tip:N")
    hovered = (
        base.transform_filter(IS_HOVERED).mark_line(color=HOVERED, strokeWidth=2.5).encode(order="step:Q")
    )
    return [
        lines.properties(name=f"{name}_{view}_lines"),
        hovered.properties(name=f"{name}_{view}_hovered"),
        reach,
        board.hoverable(ends, f"{name}_{view}_ends"),
    ]
