"""Commands that list, decide on, export and compile versions."""

from pathlib import Path
from typing import Annotated, Literal, cast

import typer

from nestling.cli.invocation import Invocation
from nestling.cli.options import Assignments, OutputFolder, Project, VersionNumber, Wait, read_overrides
from nestling.cli.runs import conclude
from nestling.cli.tables import table
from nestling.client.compiling import Compiled
from nestling.client.progress import bullets, status
from nestling.core.errors import InputError
from nestling.core.tasks.task import measure_of
from nestling.core.tasks.text import percent
from nestling.core.wording import counted
from nestling.portable import PortableFormat

Comment = Annotated[str, typer.Option("--comment", "-m", help="Why. It is kept with the decision.")]


def versions(cli: Invocation, project: Project) -> None:
    opened = cli.project(project)
    found = opened.versions()
    warning = opened.endpoint().warning if found and not cli.as_json else None
    rows = (
        (
            *(v.version, status(v.approval), status("live") if v.live else "", percent(v.accuracy)),
            *("" if figure is None else f"{figure:g}" for figure in (v.megabytes, v.milliseconds)),
            v.run,
        )
        for v in found
    )
    listing = table(
        ["version", "approval", "live", measure_of(v.task for v in found), "MB", "ms", "run"], rows
    )
    held = (f"Version {v.version}: {why}" for v in found if v.approval == "pending" for why in v.held)
    shown = listing if found else f"Project {project} has no versions yet."
    cli.result(found, shown, *bullets(held), *filter(None, [warning]))


def approve(
    cli: Invocation,
    number: Annotated[
        str,
        typer.Argument(metavar="N", help="A version's number, or `latest` for the newest pending version."),
    ],
    project: Project,
    comment: Comment = "",
    wait: Wait = True,
) -> None:
    """Approving an older version returns the endpoint to it."""
    if not (number.isdecimal() or number == "latest"):
        raise InputError(
            f"{number!r} is no version. Give its number, or `latest` for the newest pending one."
        )
    version: int | Literal["latest"] = int(number) if number.isdecimal() else "latest"
    rollout = cli.project(project).approve(version, comment=comment, wait=wait)
    cli.conclude(rollout, *rollout.summary)


def reject(
    cli: Invocation, number: VersionNumber, project: Project, comment: Comment = "", wait: Wait = True
) -> None:
    rollout = cli.project(project).reject(number, comment=comment, wait=wait)
    cli.conclude(rollout, *rollout.summary)


def releases(cli: Invocation, project: Project) -> None:
    history = cli.project(project).releases()
    events = [
        (d.time, d.version, d.approval, " ".join(filter(None, [f"By {d.by}." if d.by else "", d.comment])))
        for d in history.decisions
    ] + [(r.started, r.version, r.status, " ".join([r.headline, *r.reasons])) for r in history.releases]
    rows = ((f"{t.astimezone():%Y-%m-%d %H:%M}", v, status(s), words) for t, v, s, words in sorted(events))
    listing = table(["time", "version", "event", ""], rows)
    cli.result(history, listing if events else "No decisions yet.")


def promote(
    cli: Invocation,
    number: VersionNumber,
    project: Project,
    to: Annotated[str, typer.Option("--to", metavar="PROJECT", help="The project that is offered it.")],
    to_stack: Annotated[
        str | None, typer.Option("--to-stack", metavar="NAME", help="That project's stack, if another.")
    ] = None,
    wait: Wait = True,
) -> None:
    """Nothing is trained. That project's gate judges it, and it then awaits approval there."""
    started = cli.project(project).promote(number, to, to_stack=to_stack, wait=wait)
    conclude(started, wait, Invocation(cli.as_json, to_stack or cli.stack))


def export(
    cli: Invocation,
    number: VersionNumber,
    project: Project,
    folder: OutputFolder,
    compiled: Annotated[
        bool, typer.Option("--compiled", help="Take the model that its release compiled, not the original.")
    ] = False,
    format: Annotated[
        str | None,
        typer.Option(
            metavar="onnx|tflite",
            help="Write one self-contained file: ONNX for any model, or TFLite for a student.",
        ),
    ] = None,
) -> None:
    """It needs no approval or endpoint. The folder has a script that runs the model without nestling.

    The file takes RGB bytes, and gives calibrated probabilities and the decision. It is checked against the
    version's recorded answers before it is written.
    """
    done = cli.project(project).export(number, folder, compiled=compiled, format=cast(PortableFormat, format))
    if done.shape:
        lines = [
            f"Version {number} is in {folder / done.files[0]}, of {done.megabytes:.1f} MB.",
            f"It answers {counted(done.checked or 0, 'test image')} as the version does.",
            f"Give it RGB bytes of shape {tuple(done.shape)}: the whole upright image, resized bicubically.",
        ]
    else:
        lines = [
            f"Version {number} is in {folder}. To use it:",
            f"  pip install -r {folder / 'requirements.txt'}\n  python {folder / 'predict.py'} photo.jpg",
        ]
    cli.result(done.to_dict(), *lines)


def compile(
    cli: Invocation,
    source: Annotated[
        str, typer.Argument(help="A training job's name, or a model's S3 URI, file or folder.")
    ],
    target_name: Annotated[
        str, typer.Option("--target", help="A Neo device, a platform such as linux-arm64, or none.")
    ] = "ml_c5",
    input_shapes: Annotated[
        list[str] | None,
        typer.Option("--input-shape", metavar="NAME=1,3,224,224", help="One input. ONNX graphs know theirs."),
    ] = None,
    framework: Annotated[str | None, typer.Option(help="Unless the files' names tell it.")] = None,
    framework_version: Annotated[str | None, typer.Option(help="The version that exported it.")] = None,
    compiler_options: Annotated[str | None, typer.Option(help="Neo's CompilerOptions.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", dir_okay=False, help="Download the result to a new file.")
    ] = None,
    deploy: Annotated[bool, typer.Option("--deploy", help="Serve it on an endpoint of its own.")] = False,
    name: Annotated[str | None, typer.Option(help="Names the endpoint. Using it again updates that.")] = None,
    image: Annotated[
        str | None, typer.Option(help="Serve with this container image, not nestling's.")
    ] = None,
    images: Annotated[
        Path | None, typer.Option(exists=True, file_okay=False, help="Photos to check the compiled model on.")
    ] = None,
    assignments: Assignments = None,
) -> None:
    """With --target none --deploy it is served uncompiled. No gate is asked, and no version is registered."""
    done = cli.connect().compile(
        source,
        target=target_name,
        input_shapes=input_shapes or [],
        framework=framework,
        framework_version=framework_version,
        compiler_options=compiler_options,
        output=output,
        deploy=deploy,
        name=name,
        image=image,
        images=images,
        settings=read_overrides(None, assignments),
    )
    cli.result(done, *_lines(done, cli))


def _lines(done: Compiled, cli: Invocation) -> list[str]:
    lines, verification = [], done.verification
    if done.compiled:
        lines.append(f"Compiled by {done.compiler}: {done.compiled}")
        lines.append(
            verification.reason if verification else "Its answers were not compared with the original's."
        )
    if done.endpoint:
        compiled = verification.compiled if verification else done.compiled
        lines.append(f"Endpoint {done.endpoint} serves the {'compiled' if compiled else 'original'} model.")
        if done.answers_predict:
            lines.append(f"To ask it: nestling predict PHOTO --project {done.name}{cli.stack_flag}")
        lines.append(f"To remove it: nestling destroy --project {done.name}{cli.stack_flag}")
    return lines
