"""The Traffic page's charts."""

from collections import Counter
from datetime import datetime, timedelta
from typing import Any

import altair as alt
from markupsafe import Markup

from nestling.pipeline.review.views import View
from nestling.reports.charts import _ACCENT, _GREY, _svg

_COLOURS = (_ACCENT, "#5aa2e8", "#d9a02b", "#b678c9", "#d9675c")
_WIDTH, _HEIGHT = 380, 260
_LONGEST_NAME = 110


def over_time(checks: list[View]) -> list[Markup]:
    """Of checks that are given oldest first."""
    checks = [check for check in checks if check["images"]]
    return [_svg(draw(checks)) for draw in (_volume, _answers, _rates)] if checks else []


def _volume(checks: list[View]) -> alt.Chart:
    """Every hour or day has a bar, so that a quiet one shows."""
    hours = [(_local(hour["time"]), hour["images"]) for check in checks for hour in check["hours"]]
    first, last = min(hours)[0], max(hours)[0]
    daily = last - first > timedelta(days=3)
    form, unit = ("%d %b", "a day") if daily else ("%d %b %H:%M", "an hour")
    every = (first + timedelta(hours=n) for n in range((last - first) // timedelta(hours=1) + 1))
    totals = dict.fromkeys((time.astimezone().strftime(form) for time in every), 0.0)
    for time, images in hours:
        totals[time.strftime(form)] += images
    rows = [{"time": time, "images": images} for time, images in totals.items()]
    chart: alt.Chart = (
        _chart(rows, f"Images {unit}, estimated")
        .mark_bar(color=_ACCENT, aria=False)
        .encode(_x("time:O", len(rows)), alt.Y("images:Q", title=None).axis(format="~s"))
    )
    return chart


def _answers(checks: list[View]) -> alt.Chart:
    totals = sum((Counter(check["classes"]) for check in checks), Counter[str]())
    names = [name for name, _ in totals.most_common(len(_COLOURS))]
    rows = [
        {"check": place, "answer": name, "share": check["classes"].get(name, 0) / check["images"]}
        for place, check in enumerate(checks)
        for name in names
    ]
    title = "Answers" if len(totals) <= len(names) else f"The {len(names)} commonest answers"
    return _lines(rows, title, checks, "answer:N", dict(zip(names, _COLOURS, strict=False)))


def _rates(checks: list[View]) -> alt.Chart:
    rows = [
        {"check": place, "mark": mark, "share": check[mark] / check["images"]}
        for place, check in enumerate(checks)
        for mark in ("unknown", "review")
    ]
    return _lines(rows, "Unknown and review rates", checks, "mark:N", {"unknown": _ACCENT, "review": _GREY})


def _lines(
    rows: list[View], title: str, checks: list[View], field: str, colours: dict[str, str]
) -> alt.Chart:
    """A point for each check, at the time of its last request."""
    times = [f"{_local(check['last_request']):%d %b %H:%M}" for check in checks]
    x = _x("check:O", len(checks), labelExpr=f"{times}[datum.value]")
    colour = alt.Color(field).scale(domain=list(colours), range=list(colours.values()))
    chart: alt.Chart = (
        _chart(rows, title)
        .mark_line(point=len(checks) <= 30, aria=False)
        .encode(
            x,
            alt.Y("share:Q", title=None).axis(format="~%"),
            colour.legend(columns=3, labelLimit=_LONGEST_NAME),
        )
    )
    return chart


def _chart(rows: list[View], title: str) -> alt.Chart:
    return alt.Chart({"values": rows}, width=_WIDTH, height=_HEIGHT, title=title)


def _x(field: str, count: int, **axis: Any) -> alt.X:
    scale = alt.Scale(paddingOuter=1 if count < 4 else 0.5)  # A lone bar would fill the chart.
    labels = alt.Axis(labelAngle=0, labelOverlap="greedy", labelSeparation=12, labelBound=True, **axis)
    return alt.X(field, title=None, sort=None, scale=scale, axis=labels)


def _local(stamp: str) -> datetime:
    return datetime.fromisoformat(stamp).astimezone()
