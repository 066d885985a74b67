"""An evaluation's figures in words, from the view that the console has too."""

from typing import Any

from rich.console import RenderableType
from rich.text import Text

from nestling.cli.output import percent, table
from nestling.core.tasks.words import figure_name

SHOWN = 10
CLASSES_SHOWN = 30
Scores = dict[str, Any]


def other_figures(scores: Scores) -> str:
    """The overall figures after the headline."""
    return ", ".join(f"{figure_name(key)} {percent(scores[key]['value'])}" for key in scores["overall"][1:])


def class_lines(scores: Scores, images: str) -> list[RenderableType]:
    """`images` heads the column that counts them."""
    classes, confusions = scores["classes"], scores["confusions"]
    if scores["task"] == "multi-label":
        return _tag_lines(classes, images)
    rows = (
        (c["name"], c["images"], percent(c["precision"]), percent(c["recall"]["value"]), _span(c["recall"]))
        for c in classes[:CLASSES_SHOWN]
    )
    lines: list[RenderableType] = ["", heading("Classes, weakest first", len(classes), CLASSES_SHOWN)]
    lines.append(table(["class", images, "precision", "recall", "recall's 95% interval"], rows))
    if confusions:
        mistakes = ((c["label"], c["predicted"], c["images"]) for c in confusions[:SHOWN])
        lines += ["", Text("Worst confusions", "bold"), table(["class", "taken for", "images"], mistakes)]
    return lines


def heading(title: str, count: int, shown: int = SHOWN) -> Text:
    return Text(
        title + (f": the first {shown} of {count:,}; --json has more" if count > shown else ""), "bold"
    )


def _tag_lines(tags: list[Scores], images: str) -> list[RenderableType]:
    rows = (
        (
            *(tag["name"], tag["images"], percent(tag["precision"])),
            *(percent(tag[key]["value"]) for key in ("recall", "f1")),
            *(_span(tag["f1"]), percent(tag["average_precision"]["value"])),
        )
        for tag in tags[:CLASSES_SHOWN]
    )
    columns = ["tag", images.replace(" ", "\n"), "precision", "recall", "F1", "F1's 95%\ninterval"]
    listing = table([*columns, "average\nprecision"], rows)
    return ["", heading("Tags, weakest first", len(tags), CLASSES_SHOWN), listing]


def _span(estimate: dict[str, float]) -> str:
    return f"{percent(estimate['low'])} to {percent(estimate['high'])}"
