"""The commands that a newcomer starts with, on real images."""

from pathlib import Path

import typer

from nestling.cli.invocation import Invocation
from nestling.cli.options import OutputFolder
from nestling.cli.runs import outcome
from nestling.cli.tables import table
from nestling.client.demo import PROJECT
from nestling.core.tasks.text import percent


def demo(cli: Invocation) -> None:
    """The first time, it downloads 91 MB of images and 88 MB of pretrained weights."""
    done = cli.connect().demo()
    if not done.release:
        cli.result(done, *outcome(done.run, cli))
        raise typer.Exit(1)
    if not done.predictions:
        cli.conclude(done.release, *done.release.summary)
    unseen = [Path(str(answer.path)) for answer in done.predictions]
    rows = (
        (file.name, file.parent.name, answer.label, percent(answer.confidence))
        for file, answer in zip(unseen, done.predictions, strict=True)
    )
    cli.result(
        done,
        *done.release.summary,
        "\nThe endpoint's answers for cells that the run never saw:\n",
        table(["image", "truth", "answer", "confidence"], rows),
        _next_steps(done.run.id, unseen[0], cli),
    )


def sample(cli: Invocation, folder: OutputFolder) -> None:
    """The first time, it downloads 91 MB of images."""
    made = cli.connect().sample(folder)
    cli.result(made, made.credit, f"Wrote {made.labelled}, {made.new} and {made.blurred}.")


def _next_steps(run: str, image: Path, cli: Invocation) -> str:
    flag = cli.stack_flag
    steps = {
        "See the steps, and the labels that look wrong": f"show {run}{flag}",
        "Ask the endpoint yourself": f'predict "{image}" --project {PROJECT}{flag}',
        "Call it from your own code": f"endpoint --project {PROJECT}{flag}",
        "Train on your own images, one folder for each class": f"run FOLDER --project mine{flag}",
        "Stop when you are done": f"endpoint --stop --project {PROJECT}{flag}" if cli.stack else "down",
    }
    return "\nWhat to try next:\n" + "".join(f"\n  # {why}\n  nestling {how}" for why, how in steps.items())
