"""The commands that a newcomer starts with, on real images."""

from pathlib import Path

import typer

from nestling.cli.connect import connect
from nestling.cli.options import Json, OutputFolder, StackName, stack_flag
from nestling.cli.output import Output, percent, table
from nestling.cli.run_text import outcome
from nestling.client.demo import PROJECT


def demo(stack: StackName = None, as_json: Json = False) -> None:
    """The first time, it downloads 91 MB of images and 88 MB of pretrained weights."""
    out = Output(as_json)
    done = connect(stack, out).demo()
    if not done.release:
        out.result(done.to_dict(), *outcome(done.run, stack))
        raise typer.Exit(1)
    if not done.predictions:
        out.conclude(done.release, *done.release.summary)
    unseen = [Path(str(answer.path)) for answer in done.predictions]
    rows = (
        (file.name, file.parent.name, answer.label, percent(answer.confidence))
        for file, answer in zip(unseen, done.predictions, strict=True)
    )
    out.result(
        done.to_dict(),
        *done.release.summary,
        "\nThe endpoint's answers for cells that the run never saw:\n",
        table(["image", "truth", "answer", "confidence"], rows),
        _next_steps(done.run.id, unseen[0], stack),
    )


def sample(folder: OutputFolder, as_json: Json = False) -> None:
    """The first time, it downloads 91 MB of images."""
    out = Output(as_json)
    made = connect(None, out).sample(folder)
    out.result(made.to_dict(), made.credit, f"Wrote {made.labelled}, {made.new} and {made.blurred}.")


def _next_steps(run: str, image: Path, stack: str | None) -> str:
    flag = stack_flag(stack)
    steps = {
        "See the steps, and the labels that look wrong": f"show {run}{flag}",
        "Ask the endpoint yourself": f'predict "{image}" --project {PROJECT}{flag}',
        "Call it from your own code": f"endpoint --project {PROJECT}{flag}",
        "Train on your own images, one folder for each class": f"run FOLDER --project mine{flag}",
        "Stop when you are done": f"endpoint --stop --project {PROJECT}{flag}" if stack else "down",
    }
    return "\nWhat to try next:\n" + "".join(f"\n  # {why}\n  nestling {how}" for why, how in steps.items())
