"""The panels of a tuning chart: the objective, each hyperparameter, the ranking, and learning curves."""

import difflib
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import altair as alt

from nestling.core.errors import InputError
from nestling.core.wording import counted
from nestling.reports.tuning.axes import WIDTH, AxisRange, parameter_axis, time_axis
from nestling.reports.tuning.linking import (
    COLOURS,
    FAINT,
    GAP,
    HOVERED,
    INK,
    IS_HOVERED,
    MUTED,
    LinkedPanels,
    Row,
    if_hovered,
    panel,
    placeholder,
)
from nestling.reports.tuning.results import (
    FEW_VALUES,
    MIN_TRIALS_FOR_IMPORTANCE,
    Hyperparameter,
    TuningResults,
    format_value,
    permutation_importances,
)

BRUSHES = ("time", "order")
_RANKED = 10
_ROW_HEIGHT = 20
_TABLE_HEIGHT = (_RANKED + 1) * _ROW_HEIGHT
_TABLE_PARAMETERS = 6
_MOST_BARS = 12
# The title and the unit of each of the hosts' metrics.
_UTILISATION = {
    "CPUUtilization": ("CPU use", "% of one core"),
    "MemoryUtilization": ("Memory use", "%"),
    "GPUUtilization": ("GPU use", "% of one GPU"),
    "GPUMemoryUtilization": ("GPU memory use", "%"),
}
_MOST_POINTS = 4000
"""In one panel. Beyond this a browser grows slow, and nothing more can be seen."""
_CURVE_HEIGHT = 170


def objective_over_time(linked: LinkedPanels) -> Any:
    x = time_axis("time", (row["time"] for row in linked.rows), "When the trial ended")
    layers = [_best_so_far(linked, "time", x), *linked.points("time", x)]
    return panel(layers, "Objective over time", "The line is the best so far; the ring is the best")


def objective_by_trial(linked: LinkedPanels) -> Any:
    """The objective in the trials' order, where jobs that ran days apart make one sequence."""
    axis = alt.Axis(title="Trial", tickMinStep=1, format="d", tickCount=min(len(linked.rows), 8))
    x = alt.X("number:Q", scale=AxisRange(0.5, len(linked.rows) + 0.5).scale(0, 1), axis=axis)
    layers = [_best_so_far(linked, "number", x), *linked.points("order", x)]
    return panel(layers, "Objective by trial", "In the order they started")


def _best_so_far(linked: LinkedPanels, order: str, x: alt.X) -> Any:
    best = "min(objective)" if linked.results.objective.minimises else "max(objective)"
    return (
        linked.trials()
        .transform_filter("isValid(datum.objective)")
        .transform_window(best=best, sort=[alt.SortField(order)], frame=[None, 0])
        .mark_line(interpolate="step-after", color=MUTED, strokeWidth=1.5)
        .encode(x=x, y=linked.y("best"))
        .properties(name=f"best_by_{order}")
    )


def objective_histogram(linked: LinkedPanels) -> Any:
    shares = [row["share"] for row in linked.rows if row["share"] is not None]
    bins = min(max(round(len(shares) ** 0.5 * 2), 5), 25)
    tallest = max(Counter(min(int(share * bins), bins - 1) for share in shares).values(), default=1)
    edges = [linked.extent.at(number / bins) for number in range(bins + 1)]
    x = alt.X(
        "count:Q",
        scale=alt.Scale(domain=[0, tallest * 1.05], nice=False),
        axis=alt.Axis(title="Trials", tickMinStep=1, format="d", tickCount=min(tallest, 6)),
    )

    def bars(trials: alt.Chart, name: str, colour: str) -> Any:
        return (
            trials.transform_calculate(bin=f"min(floor(datum.share * {bins}), {bins - 1})")
            .transform_aggregate(count="count()", groupby=["bin"])
            .transform_calculate(low=f"{edges}[datum.bin]", high=f"{edges}[datum.bin + 1]")
            .mark_rect(color=colour, stroke="white", strokeWidth=0.5)
            .encode(x=x, x2=alt.X2Datum(0), y=linked.y("low"), y2="high:Q")
            .properties(name=name)
        )

    everything = bars(linked.trials().transform_filter("isValid(datum.objective)"), "all_bars", "#e4e7eb")
    count = (
        linked.trials()
        .transform_filter(linked.selected)
        .transform_aggregate(count="count()")
        .transform_calculate(text=f"datum.count + ' of {len(linked.rows)} trials selected'")
        .mark_text(align="left", baseline="bottom", x=0, y=-7, color=MUTED)
        .encode(text="text:N")
        .properties(name="count")
    )
    return panel([everything, bars(linked.selected_trials(), "chosen_bars", MUTED), count], "Distribution")


def ranking_table(linked: LinkedPanels) -> Any:
    """A table of the best selected trials."""
    results = linked.results
    width = 2 * WIDTH + GAP
    listed = results.parameters[:_TABLE_PARAMETERS]
    columns = [("result", results.objective.metric), *((f"p{n}_text", p.name) for n, p in enumerate(listed))]
    left = max(width - 100 * len(columns), 190) if len(columns) > 3 else 390
    step = min((width - left) / len(columns), 150)
    y = alt.Y("line:O", scale=alt.Scale(domain=list(range(_RANKED + 1)), padding=0), axis=None)
    best = (
        linked.selected_trials()
        .transform_window(line="row_number()", sort=[alt.SortField("rank")])
        .transform_filter(f"datum.line <= {_RANKED}")
        .encode(y=y)
    )
    heads = alt.Chart(alt.InlineData([{"line": 0}])).encode(y=y)

    def column(field: str, title: str, x: float, limit: float, **options: Any) -> list[alt.Chart]:
        place: dict[str, Any] = {"x": x, "limit": limit, "align": "left"} | options
        cells = (
            best.mark_text(color=INK, **place).encode(text=f"{field}:N").properties(name=f"ranked_{field}")
        )
        return [heads.mark_text(text=title, color=MUTED, fontWeight="bold", **place), cells]

    # It lies over the text, so that the whole row answers to the pointer.
    rows = best.mark_rect(x=0, x2=width, color=HOVERED, cursor="pointer").encode(
        opacity=alt.OpacityValue(0, condition=if_hovered(0.15)), tooltip="tip:N"
    )
    layers = [
        heads.mark_rule(x=0, x2=width, yOffset=_ROW_HEIGHT / 2, color=FAINT),
        best.mark_circle(x=44, size=60, opacity=1).encode(color=linked.colour()),
        *column("rank", "Rank", 0, 36),
        # Trials' names differ at their ends, so the start is what gets cut.
        *column("trial", "Trial", 56, left - 64, dir="rtl"),
    ]
    for number, (field, title) in enumerate(columns):
        layers += column(field, title, left + number * step, step - 6)
    return panel(
        [*layers, linked.hoverable(rows, "ranked_rows")],
        "Trials ranked",
        f"The best {_RANKED} of those selected",
        2,
        _TABLE_HEIGHT,
    )


def importance_bars(linked: LinkedPanels) -> Any:
    title = "What mattered"
    if not (found := permutation_importances(linked.results)):
        return placeholder(
            title,
            f"This needs {MIN_TRIALS_FOR_IMPORTANCE} trials whose results differ.",
            height=_TABLE_HEIGHT,
        )
    shares = list(found.shares.items())[:_MOST_BARS]
    rows = [
        {"line": n, "share": share, "text": f"{name}  {share:.0%}"} for n, (name, share) in enumerate(shares)
    ]
    lines = alt.Scale(domain=list(range(max(len(rows), 7))), paddingInner=0.2)
    base = alt.Chart(alt.InlineData(rows)).encode(y=alt.Y("line:O", scale=lines, axis=None))
    bars = base.mark_bar(color=COLOURS[0], opacity=0.3).encode(
        x=alt.X("share:Q", scale=alt.Scale(domain=[0, 1]), axis=None)
    )
    labels = base.mark_text(align="left", x=6, color=INK, limit=WIDTH - 12).encode(text="text:N")
    fit = f"The hyperparameters explain {found.out_of_bag_r2:.0%} of all trials' ranks"
    if found.out_of_bag_r2 < 0.2:
        fit = f"Mostly noise: hyperparameters explain {found.out_of_bag_r2:.0%} of the ranks"
    return panel([bars, labels.properties(name="importance")], title, fit, height=_TABLE_HEIGHT)


def hyperparameter_fields(results: TuningResults) -> list[str]:
    """The rows' fields that get a panel. Several jobs are compared as the values of one more."""
    return [f"p{number}" for number in range(len(results.parameters))] + ["jobs"] * (len(results.jobs) > 1)


def hyperparameter_panels(linked: LinkedPanels) -> list[Any]:
    parameters = [*linked.results.parameters, linked.job]
    listed = list(zip(hyperparameter_fields(linked.results), parameters, strict=False))
    return [_hyperparameter_panel(linked, *each, columns=3 / min(len(listed), 3)) for each in listed]


def _hyperparameter_panel(linked: LinkedPanels, field: str, parameter: Hyperparameter, columns: float) -> Any:
    x = parameter_axis(field, parameter)
    layers = linked.points(field, x)
    low, high = map(format_value, parameter.bounds)
    about = f"{low} to {high}, {parameter.scale} scale"
    if parameter.levels:
        about = counted(len(parameter.levels), "value")
    if 0 < len(parameter.levels) <= FEW_VALUES:
        layers.insert(0, _densities(linked, field, x))
        about += ", each beside the density of its results"
    return panel(layers, parameter.name, about, columns)


def _densities(linked: LinkedPanels, field: str, x: alt.X) -> Any:
    """Half-violins: a kernel density of the results for each value, with an area for its trials."""
    extent = linked.extent
    level = f"{extent.low} + {extent.high - extent.low} * datum.value"
    if extent.log:
        level = f"{extent.low} * pow({extent.high / extent.low}, datum.value)"
    return (
        linked.selected_trials()
        .transform_filter(f"isValid(datum.{field})")
        .transform_calculate(slot=f"round(datum.{field})")
        .transform_density(
            "share", groupby=["slot"], counts=True, bandwidth=0.06, extent=[-0.05, 1.05], steps=50
        )
        .transform_joinaggregate(peak="max(density)")
        .transform_calculate(level=level, **{field: "datum.slot + 0.45 * datum.density / datum.peak"})
        .mark_area(orient="horizontal", color=FAINT, opacity=0.8)
        .encode(x=x, x2="slot:Q", y=linked.y(), detail="slot:N")
        .properties(name=f"{field}_density")
    )


def metrics_to_draw(results: TuningResults, job_metrics: Sequence[str]) -> list[str]:
    """The objective, the metrics asked for, then the hosts' use. Those with no readings are left out."""
    defined = {
        results.objective.metric,
        *_UTILISATION,
        *(name for t in results.trials for name in t.metric_patterns),
    }
    for name in job_metrics:
        if name not in defined and results.trials:
            nearest = difflib.get_close_matches(name, defined, n=1, cutoff=0)[0]
            raise InputError(f"job_metrics: these jobs define no metric {name}. Did you mean {nearest}?")
    wanted = dict.fromkeys([results.objective.metric, *job_metrics, *_UTILISATION])
    return [name for name in wanted if any(name in series for series in results.series.values())]


def curve_rows(results: TuningResults, metric: str) -> list[Row]:
    """Every trial's readings of a metric, thinned to what a panel can show."""
    curves = {trial: series[metric] for trial, series in results.series.items() if metric in series}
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


def curve_panels(linked: LinkedPanels, name: str, metric: str, rows: list[Row]) -> list[Any]:
    """`rows`, which the chart holds as the dataset `name`, by relative and by absolute time."""
    title, unit = _UTILISATION.get(metric, (metric, None))
    values = [row["value"] for row in rows]
    extent = AxisRange.of([0, *values], log=False) if unit else AxisRange.of(values)
    y = alt.Y("value:Q", scale=extent.scale(), axis=extent.axis(unit or metric, minExtent=38, maxExtent=38))
    views = {
        "after": (_from_zero("after", rows, "Seconds"), "Since each trial's first reading"),
        "at": (time_axis("at", (row["at"] for row in rows), "Time"), "By the clock"),
    }
    if not unit:
        views = {
            "step": (_from_zero("step", rows, "Reading"), "Reading by reading; the dot is the result"),
            **views,
        }
    return [
        panel(_lines(linked, name, view, x, y, apart=not unit), title, about, 3 / len(views), _CURVE_HEIGHT)
        for view, (x, about) in views.items()
    ]


def _from_zero(field: str, rows: list[Row], title: str) -> alt.X:
    extent = AxisRange(0, max(row[field] for row in rows) or 1)
    whole: dict[str, Any] = {"tickMinStep": 1} if field == "step" else {}
    return alt.X(f"{field}:Q", scale=extent.scale(-0.02), axis=alt.Axis(title=title, tickCount=6, **whole))


def _lines(linked: LinkedPanels, name: str, view: str, x: alt.X, y: alt.Y, apart: bool) -> list[alt.Chart]:
    """`apart` leaves the last reading off the line. It may be the kept model's score, which is no epoch."""
    joined = [field for field in linked.rows[0] if field != "trial" and not field.endswith("_text")]
    base = (
        alt.Chart(alt.NamedData(name))
        .transform_lookup("trial", from_=alt.LookupData(alt.NamedData("trials"), "trial", joined))
        .transform_filter(linked.selected)
        .transform_joinaggregate(last="max(step)", groupby=["trial"])
        .encode(x=x, y=y, detail="trial:N")
    )
    curve = base.transform_filter("datum.step < datum.last") if apart else base
    faint = min(0.55, 3 / len(linked.rows) ** 0.5)
    lines = curve.mark_line(strokeWidth=1.5, opacity=faint).encode(color=linked.colour(), order="step:Q")
    # The dot shows a metric that was printed only once, which makes no line.
    ends = (
        base.transform_filter("datum.step == datum.last")
        .mark_circle(opacity=0.9, cursor="pointer")
        .encode(color=linked.colour(), size=alt.SizeValue(24, condition=if_hovered(110)), tooltip="tip:N")
    )
    # A wide, unseen line is easier to point at than the thin one.
    reach = curve.mark_line(strokeWidth=8, opacity=0, cursor="pointer").encode(
        order="step:Q", tooltip="tip:N"
    )
    hovered = (
        curve.transform_filter(IS_HOVERED).mark_line(color=HOVERED, strokeWidth=2.5).encode(order="step:Q")
    )
    return [
        lines.properties(name=f"{name}_{view}_lines"),
        hovered.properties(name=f"{name}_{view}_hovered"),
        reach,
        linked.hoverable(ends, f"{name}_{view}_ends"),
    ]
