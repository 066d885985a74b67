"""Small charts as SVG, so that pages need no script to draw them. evidence.css gives them their theme."""

import altair as alt
import vl_convert
from markupsafe import Markup

from nestling.core.tasks.words import figure_title
from nestling.pipeline.review.views import View

_ACCENT = "#0b6b5d"
_GREY = "#8b9592"
_RED = "#d1493f"
_APPROVALS = {"live": _ACCENT, "approved": "#5aa2e8", "pending": "#d9a02b", "rejected": _GREY}


def curves(epochs: list[View]) -> list[Markup]:
    """Loss and, where one was recorded, mean average precision or else accuracy."""
    drawn = []
    ranked = any("mean_average_precision" in (epoch["validation"] or epoch["train"]) for epoch in epochs)
    for measure, numbers in (("loss", "~g"), ("mean_average_precision" if ranked else "accuracy", "~%")):
        rows = [
            {"epoch": epoch["epoch"], "split": split, measure: epoch[split][measure]}
            for epoch in epochs
            for split in ("train", "validation")
            if epoch[split] and epoch[split].get(measure) is not None
        ]
        chart = alt.Chart({"values": rows}, width=410, height=270, title=figure_title(measure))
        lines = chart.mark_line(point=len(epochs) <= 20, aria=False).encode(
            alt.X("epoch:Q", title="Epoch").axis(tickMinStep=1, format="d", grid=False).scale(zero=False),
            alt.Y(f"{measure}:Q", title=None).axis(format=numbers).scale(zero=measure == "loss"),
            alt.Color("split:N").scale(domain=["train", "validation"], range=[_GREY, _ACCENT]),
        )
        if rows:
            drawn.append(_svg(lines))
    return drawn


def accuracy(versions: list[View], width: int) -> Markup:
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


def trade_off(trade: View) -> list[Markup]:
    """Mistakes by the cost of a miss, and review by the precision. A rule marks the chosen value."""
    if not trade["by_cost"]:
        return []
    kinds = {"missed": "missed", "false_alarms": "false alarms"}
    if trade["decision"]["min_precision"]:
        kinds["review"] = "sent to review"
    rows = [
        {"x": point["miss_cost"], "y": point[key], "kind": name}
        for point in trade["by_cost"]
        for key, name in kinds.items()
    ]
    mistakes = (
        alt.Chart({"values": rows})
        .mark_line(point=True, aria=False)
        .encode(
            alt.X("x:Q", title="What a miss costs")
            .scale(type="log", nice=False)
            .axis(grid=False, values=[1, 3, 10, 30, 100, 300, 1000]),
            alt.Y("y:Q", title=None).scale(type="sqrt").axis(format=",d", tickMinStep=1),
            alt.Color("kind:N").scale(domain=list(kinds.values()), range=[_RED, _GREY, _ACCENT]),
        )
    )
    rows = [
        {"x": p["min_precision"], "y": p["review_share"], "kind": "sent to review"}
        for p in trade["by_precision"]
    ]
    review = (
        alt.Chart({"values": rows})
        .mark_line(point=True, aria=False)
        .encode(
            alt.X("x:Q", title="Precision to promise").scale(zero=False).axis(format="~%", grid=False),
            alt.Y("y:Q", title=None).scale(domain=[0, 1]).axis(format="~%"),
            alt.Color("kind:N").scale(range=[_ACCENT]),
        )
    )
    return [
        _marked(mistakes, "Held-out images", trade["miss_cost"]),
        _marked(review, "Review load", trade["decision"]["min_precision"]),
    ]


def _marked(lines: alt.Chart, title: str, chosen: float) -> Markup:
    rule = alt.Chart({"values": [{"x": chosen}]}).mark_rule(
        color="currentColor", strokeDash=[4, 3], aria=False
    )
    layers = [lines, rule.encode(x="x:Q")] if chosen else [lines]
    return _svg(alt.LayerChart(layer=layers, width=410, height=270, title=title))


def _svg(chart: alt.Chart | alt.LayerChart) -> Markup:
    text = {"labelColor": "currentColor", "labelFontSize": 12}
    themed = chart.configure(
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
    return Markup(vl_convert.vegalite_to_svg(themed.to_dict(validate=False), allowed_base_urls=[]))
