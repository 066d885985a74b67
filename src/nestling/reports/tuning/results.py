"""Panels about the trials' results: progress, distribution, ranking and importance."""

from collections import Counter
from typing import Any

import altair as alt

from nestling.reports.tuning.axes import WIDTH, Span, clock
from nestling.reports.tuning.board import (
    COLOURS,
    FAINT,
    GAP,
    HOVERED,
    INK,
    MUTED,
    Board,
    if_hovered,
    notice,
    panel,
)
from nestling.reports.tuning.importance import FEWEST_TRIALS, importance

BRUSHES = ("time", "order")
_RANKED = 10
_ROW_HEIGHT = 20
_TABLE_HEIGHT = (_RANKED + 1) * _ROW_HEIGHT
_TABLE_PARAMETERS = 6
_MOST_BARS = 12


def over_time(board: Board) -> Any:
    x = clock("time", (row["time"] for row in board.rows), "When the trial ended")
    layers = [_best_so_far(board, "time", x), *board.points("time", x)]
    return panel(layers, "Objective over time", "The line is the best so far; the ring is the best of all")


def in_order(board: Board) -> Any:
    """Jobs that ran days apart are two clumps in time, but one sequence here."""
    axis = alt.Axis(title="Trial", tickMinStep=1, format="d", tickCount=min(len(board.rows), 8))
    x = alt.X("number:Q", scale=Span(0.5, len(board.rows) + 0.5).scale(0, 1), axis=axis)
    layers = [_best_so_far(board, "number", x), *board.points("order", x)]
    return panel(layers, "Objective by trial", "In the order they started")


def _best_so_far(board: Board, order: str, x: alt.X) -> Any:
    best = "min(objective)" if board.search.objective.minimises else "max(objective)"
    return (
        board.trials()
        .transform_filter("isValid(datum.objective)")
        .transform_window(best=best, sort=[alt.SortField(order)], frame=[None, 0])
        .mark_line(interpolate="step-after", color=MUTED, strokeWidth=1.5)
        .encode(x=x, y=board.y("best"))
        .properties(name=f"best_by_{order}")
    )


def distribution(board: Board) -> Any:
    shares = [row["share"] for row in board.rows if row["share"] is not None]
    bins = min(max(round(len(shares) ** 0.5 * 2), 5), 25)
    tallest = max(Counter(min(int(share * bins), bins - 1) for share in shares).values(), default=1)
    edges = [board.span.at(number / bins) for number in range(bins + 1)]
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
            .encode(x=x, x2=alt.X2Datum(0), y=board.y("low"), y2="high:Q")
            .properties(name=name)
        )

    everything = bars(board.trials().transform_filter("isValid(datum.objective)"), "all_bars", "#e4e7eb")
    count = (
        board.trials()
        .transform_filter(board.selected)
        .transform_aggregate(count="count()")
        .transform_calculate(text=f"datum.count + ' of {len(board.rows)} trials selected'")
        .mark_text(align="left", baseline="bottom", x=0, y=-7, color=MUTED)
        .encode(text="text:N")
        .properties(name="count")
    )
    return panel([everything, bars(board.chosen(), "chosen_bars", MUTED), count], "Distribution")


def ranking(board: Board) -> Any:
    """A table of the best selected trials."""
    search = board.search
    width = 2 * WIDTH + GAP
    listed = search.parameters[:_TABLE_PARAMETERS]
    columns = [("result", search.objective.metric), *((f"p{n}_text", p.name) for n, p in enumerate(listed))]
    left = max(width - 100 * len(columns), 190) if len(columns) > 3 else 390
    step = min((width - left) / len(columns), 150)
    y = alt.Y("line:O", scale=alt.Scale(domain=list(range(_RANKED + 1)), padding=0), axis=None)
    best = (
        board.chosen()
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
        best.mark_circle(x=44, size=60, opacity=1).encode(color=board.colour()),
        *column("rank", "Rank", 0, 36),
        # Trials' names differ at their ends, so the start is what gets cut.
        *column("trial", "Trial", 56, left - 64, dir="rtl"),
    ]
    for number, (field, title) in enumerate(columns):
        layers += column(field, title, left + number * step, step - 6)
    return panel(
        [*layers, board.hoverable(rows, "ranked_rows")],
        "Trials ranked",
        f"The best {_RANKED} of those selected",
        2,
        _TABLE_HEIGHT,
    )


def what_mattered(board: Board) -> Any:
    title = "What mattered"
    if not (found := importance(board.search)):
        return notice(title, f"This needs {FEWEST_TRIALS} trials whose results differ.", height=_TABLE_HEIGHT)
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
    trust = f"The hyperparameters explain {found.explained:.0%} of all trials' ranks"
    if found.explained < 0.2:
        trust = f"Mostly noise: hyperparameters explain {found.explained:.0%} of the ranks"
    return panel([bars, labels.properties(name="importance")], title, trust, height=_TABLE_HEIGHT)
