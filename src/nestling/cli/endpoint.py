"""Commands that call, describe, stop and start a project's endpoint."""

import json
from pathlib import Path
from typing import Annotated

import typer
from rich.table import Table

from nestling.cli.connect import connect
from nestling.cli.options import Json, Project, StackName
from nestling.cli.output import Output, percent, table
from nestling.client.predictions import Prediction, Predictions


def predict(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Images, or folders of them.")],
    project: Project,
    stack: StackName = None,
    as_json: Json = False,
) -> None:
    out = Output(as_json)
    answers = connect(stack, out).project(project).predict(paths)
    source = [f"\nAnswered by version {answers.version}."] if answers.version else []
    out.result(answers.to_dict(), prediction_table(answers), *source)


def prediction_table(answers: Predictions) -> Table:
    rows = ((p.path, *_answer(p), _remarks(p)) for p in answers)
    return table(["image", *(["label", "confidence"] if answers[0].labels is None else ["tags"]), ""], rows)


def _remarks(prediction: Prediction) -> str:
    marks = {"needs review": prediction.review, "unlike the training images": prediction.unknown}
    return ", ".join(words for words, marked in marks.items() if marked)


def _answer(prediction: Prediction) -> list[str]:
    if prediction.labels is None:
        return [prediction.label, percent(prediction.confidence)]
    tags = (f"{tag} {percent(prediction.probabilities[tag])}" for tag in prediction.labels)
    return [", ".join(tags) or "(no tag)"]


def endpoint(
    project: Project,
    stop: Annotated[
        bool, typer.Option("--stop", help="Delete it, and keep it stopped until --start.")
    ] = False,
    start: Annotated[
        bool, typer.Option("--start", help="Deploy it afresh, with the present settings.")
    ] = False,
    stack: StackName = None,
    as_json: Json = False,
) -> None:
    """An endpoint costs money for as long as it runs."""
    out = Output(as_json)
    found = connect(stack, out).project(project).endpoint(stop=stop, start=start)
    if start:
        out.conclude(found, *found.summary)
    shown = [f"{found.endpoint}: {found.state}", *filter(None, [found.warning])]
    if found.live:
        shown += [
            f"Version {found.live} is live. Compiler: {found.compiler or 'none'}.",
            f"\nA policy that can only call it:\n\n{json.dumps(found.policy, indent=2)}",
            "\nTo call it" + ("" if stack else ', after eval "$(nestling env)"') + f":\n\n{found.snippet}",
        ]
    out.result(found.to_dict(), *shown)
