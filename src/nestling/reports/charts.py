"""Small charts as SVG, so that pages need no script to draw them. evidence.css gives them their theme."""

import json
import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any

import altair as alt
import vl_convert
from markupsafe import Markup

from nestling.core.wording import figure_title
from nestling.pipeline.review.views import View

_ACCENT, _GREY, _RED, _BLUE, _AMBER = "#0b6b5d", "#8b9592", "#d1493f", "#5aa2e8", "#d9a02b"
_APPROVALS = {"live": _ACCENT, "approved": _BLUE, "pending": _AMBER, "rejected": _GREY}
_CLASS_COLOURS = (_ACCENT, _BLUE, _AMBER, "#b678c9", "#d9675c")
# The sizes of charts that take a half, and a third, of a page's width.
_HALF, _THIRD = {"width": 410, "height": 270}, {"width": 380, "height": 260}
_BUILDING = threading.RLock()


@contextmanager
def _one_at_a_time() -> Iterator[None]:
    """Altair's setters, such as `.scale()`, share state, so two threads would swap parts of their charts."""
    with _BUILDING:
        yield


@_one_at_a_time()
def learning_curves(epochs: list[View]) -> list[Markup]:
    """The loss, and the task's own metric if one was recorded, or else the accuracy."""
    recorded = (name for epoch in epochs for name in epoch["validation"] or epoch["train"])
    score = next((name for name in recorded if name not in ("loss", "accuracy")), "accuracy")
    x = alt.X("x:Q", title="Epoch").axis(tickMinStep=1, format="d", grid=False).scale(zero=False)
    colours, charts = {"train": _GREY, "validation": _ACCENT}, []
    for metric, numbers in (("loss", "~g"), (score, "~%")):
        rows = [
            {"x": epoch["epoch"], "y": epoch[split][metric], "series": split}
            for epoch in epochs
            for split in colours
            if epoch[split] and epoch[split].get(metric) is not None
        ]
        if rows:
            y = _y(format=numbers).scale(zero=metric == "loss")
            lines = _lines(rows, x, y, colours, points=len(epochs) <= 20)
            charts.append(_svg(lines, title=figure_title(metric), **_HALF))
    return charts


@_one_at_a_time()
def scores_by_version(versions: list[View], width: int) -> Markup:
    """Each version's headline metric, with its confidence interval."""
    rows = [
        {
            "version": version["version"],
            "accuracy": version["accuracy"],
            "low": version["interval"][0],
            "high": version["interval"][1],
            "status": "live" if version["live"] else version["approval"],
        }
        for version in versions
        if version["interval"]
    ]
    base = alt.Chart({"values": rows}, width=width, height=240).encode(
        alt.X("version:O", title="Version").axis(labelAngle=0, labelOverlap=True, labelSeparation=12),
        alt.Color("status:N").scale(domain=list(_APPROVALS), range=list(_APPROVALS.values())),
    )
    y = alt.Y("low:Q", title=None).axis(format="~%").scale(zero=False)
    intervals = base.mark_rule(strokeWidth=2, opacity=0.55, aria=False).encode(y, y2="high:Q")
    return _svg(intervals + base.mark_circle(size=70, opacity=1, aria=False).encode(y="accuracy:Q"))


@_one_at_a_time()
def trade_off(trade: View) -> list[Markup]:
    """Mistakes by the cost of a miss, and review by the precision. A rule marks the figures in force."""
    if not trade["by_cost"]:
        return []
    review = _lines(
        [
            {"x": p["min_precision"], "y": p["review_share"], "series": "sent to review"}
            for p in trade["by_precision"]
        ],
        alt.X("x:Q", title="Precision to promise").scale(zero=False).axis(format="~%", grid=False),
        _y(format="~%").scale(domain=[0, 1]),
        {"sent to review": _ACCENT},
    )
    by_precision = _with_rule(review, "Review load", "x:Q", trade["decision"]["min_precision"])
    return [_mistakes_by_cost(trade), by_precision] if trade["has_direction"] else [by_precision]


def _mistakes_by_cost(trade: View) -> Markup:
    kinds = {"missed": "missed", "false_alarms": "false alarms"}
    if trade["decision"]["min_precision"]:
        kinds["review"] = "sent to review"
    present = f"{trade['miss_cost']:.12g}" if trade["is_priced"] else "none"
    points = {f"{point['miss_cost']:.12g}": point for point in trade["by_cost"]}
    points = points if trade["is_priced"] else {present: trade} | points
    rows = [
        {"x": cost, "y": point[key], "series": name, "priced": cost != "none"}
        for cost, point in points.items()
        for key, name in kinds.items()
    ]
    x = alt.X("x:O", title=f"Cost of {trade['miss_name']}").scale(domain=list(points))
    y = _y(format=",d", tickMinStep=1).scale(type="sqrt")
    colours = dict(zip(kinds.values(), (_RED, _GREY, _ACCENT), strict=False))
    lines = _lines(rows, x.axis(labelAngle=0, labelFontSize=11, titleLimit=360), y, colours)
    # No line joins the model's own answers to the priced ones, since no cost lies between them.
    return _with_rule(lines.encode(detail="priced:N"), "Held-out images", "x:O", present)


def _with_rule(lines: alt.Chart, title: str, field: str, x: float | str) -> Markup:
    rule = alt.Chart({"values": [{"x": x}]}).mark_rule(color="currentColor", strokeDash=[4, 3], aria=False)
    layers = [lines, rule.encode(x=field)] if x else [lines]
    return _svg(alt.LayerChart(layer=layers), title=title, **_HALF)


@_one_at_a_time()
def traffic(checks: list[View]) -> list[Markup]:
    """The volume, the commonest answers, and the unknown and review rates, of checks given oldest first."""
    if not (checks := [check for check in checks if check["images"]]):
        return []
    totals = sum((Counter(check["classes"]) for check in checks), Counter[str]())
    common = {name: colour for (name, _), colour in zip(totals.most_common(), _CLASS_COLOURS, strict=False)}
    title = "Answers" if len(totals) <= len(common) else f"The {len(common)} commonest answers"
    return [
        *([_volume(checks)] if any(check["hours"] for check in checks) else []),  # Frames have no times.
        _shares(checks, [check["classes"] for check in checks], title, common),
        _shares(checks, checks, "Unknown and review rates", {"unknown": _ACCENT, "review": _GREY}),
    ]


def _volume(checks: list[View]) -> Markup:
    """Every hour or day has a bar, so that a quiet one shows."""
    hours = [(_local(hour["time"]), hour["images"]) for check in checks for hour in check["hours"]]
    first, last = min(hours)[0], max(hours)[0]
    daily = last - first > timedelta(days=3)
    form, unit = ("%d %b", "a day") if daily else ("%d %b %H:%M", "an hour")
    every = (first + timedelta(hours=n) for n in range((last - first) // timedelta(hours=1) + 1))
    totals = dict.fromkeys((time.astimezone().strftime(form) for time in every), 0.0)
    for time, images in hours:
        totals[time.strftime(form)] += images
    rows = [{"time": time, "y": images} for time, images in totals.items()]
    bars = alt.Chart({"values": rows}).mark_bar(color=_ACCENT, aria=False)
    x = _ordinal_x("time:O", len(rows))
    return _svg(bars.encode(x, _y(format="~s")), title=f"Images {unit}, estimated", **_THIRD)


def _shares(checks: list[View], counts: list[View], title: str, colours: Mapping[str, str]) -> Markup:
    """Each check's counts as shares of its images, at the time of its last request."""
    rows = [
        {"x": place, "y": counts[place].get(name, 0) / check["images"], "series": name}
        for place, check in enumerate(checks)
        for name in colours
    ]
    times = [f"{_local(check['last_request']):%d %b %H:%M}" for check in checks]
    x = _ordinal_x("x:O", len(checks), labelExpr=f"{times}[datum.value]")
    lines = _lines(rows, x, _y(format="~%"), colours, points=len(checks) <= 30, columns=3, labelLimit=110)
    return _svg(lines, title=title, **_THIRD)


def _ordinal_x(field: str, count: int, **axis: Any) -> alt.X:
    scale = alt.Scale(paddingOuter=1 if count < 4 else 0.5)  # A lone bar would fill the chart.
    labels = alt.Axis(labelAngle=0, labelOverlap="greedy", labelSeparation=12, labelBound=True, **axis)
    return alt.X(field, title=None, sort=None, scale=scale, axis=labels)


def _local(stamp: str) -> datetime:
    return datetime.fromisoformat(stamp).astimezone()


def _y(**axis: Any) -> alt.Y:
    return alt.Y("y:Q", title=None).axis(**axis)


def _lines(
    rows: list[View], x: alt.X, y: alt.Y, colours: Mapping[str, str], points: bool = True, **legend: Any
) -> alt.Chart:
    """A line for each of the rows' `series`."""
    colour = alt.Color("series:N").scale(domain=list(colours), range=list(colours.values())).legend(**legend)
    lines: alt.Chart = alt.Chart({"values": rows}).mark_line(point=points, aria=False).encode(x, y, colour)
    return lines


def _svg(chart: alt.Chart | alt.LayerChart, **properties: Any) -> Markup:
    text = {"labelColor": "currentColor", "labelFontSize": 12}
    themed = chart.properties(**properties).configure(
        background="transparent",
        autosize={"type": "fit", "contains": "padding"},
        view={"stroke": None},
        title={"color": "currentColor", "anchor": "start", "fontSize": 13, "fontWeight": 600},
        axis={"domain": False, "ticks": False, "labelPadding": 6, "tickCount": 5, **text},
        axisX={"titleColor": "currentColor", "titleFontWeight": 400, "titleFontSize": 12},
        axisY={"gridColor": "currentColor", "gridOpacity": 0.2},
        legend={
            "symbolOpacity": 1,
            "orient": "bottom",
            "offset": 8,
            "direction": "horizontal",
            "title": None,
            **text,
        },
    )
    return _drawn(json.dumps(themed.to_dict(validate=False)))


@lru_cache(64)
def _drawn(spec: str) -> Markup:
    """An open page asks for its charts again and again, and they seldom change."""
    return Markup(vl_convert.vegalite_to_svg(spec, allowed_base_urls=[]))
