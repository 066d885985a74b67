"""A panel for each hyperparameter."""

from typing import Any

import altair as alt

from nestling.reports.tuning.axes import parameter_axis
from nestling.reports.tuning.board import FAINT, Board, panel
from nestling.reports.tuning.parameters import FEW_VALUES, Parameter, shown
from nestling.reports.tuning.search import Search


def fields(search: Search) -> list[str]:
    """The rows' fields that get a panel. Several jobs are compared as the values of one more."""
    return [f"p{number}" for number in range(len(search.parameters))] + ["jobs"] * (len(search.jobs) > 1)


def hyperparameter_panels(board: Board) -> list[Any]:
    parameters = [*board.search.parameters, board.job]
    listed = list(zip(fields(board.search), parameters, strict=False))
    return [_panel(board, *each, columns=3 / min(len(listed), 3)) for each in listed]


def _panel(board: Board, field: str, parameter: Parameter, columns: float) -> Any:
    x = parameter_axis(field, parameter)
    layers = board.points(field, x)
    low, high = map(shown, parameter.bounds)
    about = f"{low} to {high}, {parameter.scale} scale"
    if parameter.levels:
        about = f"{len(parameter.levels)} value{'s' * (len(parameter.levels) > 1)}"
    if 0 < len(parameter.levels) <= FEW_VALUES:
        layers.insert(0, _densities(board, field, x))
        about += ", each beside the density of its results"
    return panel(layers, parameter.name, about, columns)


def _densities(board: Board, field: str, x: alt.X) -> Any:
    """Smoothed along the axis as it is drawn. A value with more trials has a larger area."""
    span = board.span
    level = f"{span.low} + {span.high - span.low} * datum.value"
    if span.log:
        level = f"{span.low} * pow({span.high / span.low}, datum.value)"
    return (
        board.chosen()
        .transform_filter(f"isValid(datum.{field})")
        .transform_calculate(slot=f"round(datum.{field})")
        .transform_density(
            "share", groupby=["slot"], counts=True, bandwidth=0.06, extent=[-0.05, 1.05], steps=50
        )
        .transform_joinaggregate(peak="max(density)")
        .transform_calculate(level=level, **{field: "datum.slot + 0.45 * datum.density / datum.peak"})
        .mark_area(orient="horizontal", color=FAINT, opacity=0.8)
        .encode(x=x, x2="slot:Q", y=board.y(), detail="slot:N")
        .properties(name=f"{field}_density")
    )
