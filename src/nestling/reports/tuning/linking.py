"""What all panels share: the rows, the objective's axis, the marks' meaning, and the links between panels.

Rows have fixed field names. Hyperparameters' and metrics' names never become fields, since Vega gives dots,
brackets and quotes a meaning.
"""

import zlib
from collections.abc import Sequence
from typing import Any

import altair as alt

from nestling.aws.tuning.jobs import TuningTrial
from nestling.reports.tuning.axes import HEIGHT, WIDTH, AxisRange, position
from nestling.reports.tuning.results import Hyperparameter, TuningResults, format_value

Row = dict[str, Any]
GAP = 70
INK, MUTED, FAINT, HOVERED = "#1f2933", "#616e7c", "#cbd2d9", "#e11d48"
COLOURS = ("#2563eb", "#d97706", "#059669", "#7c3aed", "#0891b2", "#92400e", "#65a30d", "#c026d3", "#475569")
IS_HOVERED: Any = {"param": "hover", "empty": False}
_SHAPES = {
    "Completed": "circle",
    "Stopped": "square",
    "Failed": "M-1,-.6L-.6,-1 0,-.4 .6,-1 1,-.6 .4,0 1,.6 .6,1 0,.4 -.6,1 -1,.6 -.4,0Z",
    "InProgress": "triangle-right",
}
# The lane for trials with no result, in shares of the objective's span.
_LANE_TOP, _LANE, _LANE_BOTTOM = -0.07, -0.14, -0.21


class LinkedPanels:
    """Brushing and linking between panels. `brushes` names those that can be brushed."""

    def __init__(self, results: TuningResults, brushes: Sequence[str]) -> None:
        self.results = results
        self.extent = AxisRange.of(trial.objective for trial in results.trials if trial.objective is not None)
        self.job = Hyperparameter("Tuning job", "categorical", levels=tuple(job.name for job in results.jobs))
        self.rows = [self._row(trial, number) for number, trial in enumerate(results.trials, 1)]
        self.selected: Any = {"and": [{"param": f"brush_{name}"} for name in brushes]}
        self._brushes = brushes
        self._hoverable: list[str] = []

    def hoverable(self, layer: alt.Chart, name: str) -> alt.Chart:
        """Once for a panel: pointing at a trial anywhere in it then highlights that trial in all."""
        self._hoverable.append(name)
        return layer.properties(name=name)

    def selections(self) -> list[Any]:
        """For the top of the chart. Left to lift them there, Altair would give each to every named layer."""
        # The wheel must go on scrolling the page.
        shade = {"fill": COLOURS[0], "fillOpacity": 0.18, "stroke": COLOURS[0]}
        brush: Any = {"type": "interval", "zoom": False, "translate": False, "mark": shade}
        hover: Any = {
            "type": "point",
            "fields": ["trial"],
            "on": "pointerover",
            "clear": "pointerout",
            "toggle": False,
        }
        return [
            alt.TopLevelSelectionParameter(name="hover", select=hover, views=self._hoverable),
            *(
                alt.TopLevelSelectionParameter(name=f"brush_{name}", select=brush, views=[f"{name}_points"])
                for name in self._brushes
            ),
        ]

    def trials(self) -> alt.Chart:
        return alt.Chart(alt.NamedData("trials"))

    def selected_trials(self) -> alt.Chart:
        """The trials with a result that lie inside every brush."""
        return self.trials().transform_filter("isValid(datum.objective)").transform_filter(self.selected)

    def y(self, field: str = "level") -> alt.Y:
        has_lane = len(self.results.ranked) < len(self.rows)
        scale = self.extent.scale(_LANE_BOTTOM) if has_lane else self.extent.scale()
        axis = self.extent.axis(self.results.objective.metric, minExtent=38, maxExtent=38)
        return alt.Y(f"{field}:Q", scale=scale, axis=axis if self.results.ranked else None)

    def colour(self) -> alt.Color:
        scale = alt.Scale(domain=list(self.job.levels), range=list(COLOURS))
        key = alt.Legend(title="Tuning job", labelLimit=260, columns=3, symbolOpacity=1)
        return alt.Color("job:N", scale=scale, legend=key)

    def points(self, name: str, x: alt.X) -> list[alt.Chart]:
        """The layers of a panel that plots each trial's result, and can be brushed."""
        present = dict.fromkeys(row["status"] for row in self.rows)
        statuses = [status for status in _SHAPES | present if status in present]
        shapes = alt.Scale(domain=statuses, range=[_SHAPES.get(status, "diamond") for status in statuses])
        key = alt.Legend(title="Trial", symbolFillColor=MUTED, symbolOpacity=1)
        points = (
            self.trials()
            .mark_point(filled=True, aria=True, cursor="pointer")
            .encode(
                x=x,
                y=self.y(),
                color=self.colour(),
                shape=alt.Shape("status:N", scale=shapes, legend=key),
                opacity=alt.OpacityValue(0.1, condition={"test": self.selected, "value": 0.85}),
                size=alt.SizeValue(60 if len(self.rows) < 100 else 28, condition=if_hovered(190)),
                stroke=alt.StrokeValue("white", condition=if_hovered(HOVERED)),
                strokeWidth=alt.StrokeWidthValue(0.5, condition=if_hovered(3)),
                tooltip="tip:N",
                description="trial:N",
            )
        )
        ring = (
            self.trials().transform_filter("datum.best_of_all").mark_point(size=260, color=INK, strokeWidth=1)
        )
        return [*self._lane(), self.hoverable(points, f"{name}_points"), ring.encode(x=x, y=self.y())]

    def _lane(self) -> list[alt.Chart]:
        if len(self.results.ranked) == len(self.rows):
            return []
        edges = {
            "top": self.extent.at(_LANE_TOP),
            "level": self.extent.at(_LANE),
            "end": self.extent.at(_LANE_BOTTOM),
        }
        lane = alt.Chart(alt.InlineData([edges]))
        label = lane.mark_text(text="no result", align="right", x=-6, color=MUTED, fontSize=10)
        return [lane.mark_rect(color="#f0f2f5").encode(y=self.y("top"), y2="end:Q"), label.encode(y=self.y())]

    def _row(self, trial: TuningTrial, number: int) -> Row:
        rank = self.results.ranks.get(trial.name)
        row: Row = {
            "trial": trial.name,
            "job": trial.job,
            "status": trial.status,
            "number": number,
            "rank": rank,
            "best_of_all": trial is self.results.best,
            "time": (trial.ended or trial.started).timestamp() * 1000,
            "objective": trial.objective,
            "share": None if trial.objective is None else self.extent.share(trial.objective),
            "level": self.extent.at(_LANE) if trial.objective is None else trial.objective,
            "result": format_value(trial.objective),
            "tip": self._tooltip(trial, number, rank),
        }
        # Points of one category are spread a little, the same way in every panel, and left of its density.
        jitter = -0.05 - 0.25 * zlib.crc32(trial.name.encode()) / 2**32
        values = [(f"p{n}", each, each.value(trial)) for n, each in enumerate(self.results.parameters)]
        for field, parameter, value in [*values, ("jobs", self.job, trial.job)]:
            place = position(parameter, value)
            row[field] = place + jitter if parameter.levels and place is not None else place
            row[f"{field}_text"] = format_value(value)
        return row

    def _tooltip(self, trial: TuningTrial, number: int, rank: int | None) -> dict[str, str]:
        facts = {self.results.objective.metric: format_value(trial.objective)}
        facts |= {
            parameter.name: format_value(parameter.value(trial)) for parameter in self.results.parameters
        }
        about = {
            "Trial": f"{number}, {trial.status}" + (f", rank {rank}" if rank else ""),
            "Took": f"{(trial.ended - trial.started).total_seconds():,.0f} s" if trial.ended else "",
            "Reason": trial.reason[:300],
        }
        # The space keeps a name such as "image" or "title" from meaning something to the tooltip.
        tip = {"title": trial.name} | {f"{name} ": text for name, text in facts.items()}
        return tip | {name: text for name, text in about.items() if text}


def if_hovered(value: Any) -> Any:
    return IS_HOVERED | {"value": value}


def panel(
    layers: Sequence[Any], title: str, subtitle: str = "", columns: float = 1, height: int = HEIGHT
) -> Any:
    width = round(columns * (WIDTH + GAP) - GAP)
    heading = alt.Title(title, subtitle=subtitle or alt.Undefined, limit=width, offset=8 if subtitle else 4)
    return alt.LayerSpec(layer=layers, width=width, height=height, title=heading)


def placeholder(title: str, message: str, columns: float = 1, height: int = HEIGHT) -> Any:
    """Stands in for a panel that has nothing to draw."""
    text = alt.Chart(alt.InlineData([{"text": message}])).mark_text(color=MUTED, fontSize=12, aria=True)
    return panel([text.encode(text="text:N", description="text:N")], title, " ", columns, height)
