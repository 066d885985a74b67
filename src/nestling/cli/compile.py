"""The command that compiles, and deploys, the model of any training job."""

from pathlib import Path
from typing import Annotated

import typer

from nestling.cli.connect import connect
from nestling.cli.options import Assignments, Json, StackName, read_overrides, stack_flag
from nestling.cli.output import Output
from nestling.client.compiling import Compiled


def compile(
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
    stack: StackName = None,
    as_json: Json = False,
) -> None:
    """With --target none --deploy it is served uncompiled. No gate is asked, and no version is registered."""
    out = Output(as_json)
    done = connect(stack, out).compile(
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
    out.result(done.to_dict(), *_lines(done, stack))


def _lines(done: Compiled, stack: str | None) -> list[str]:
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
            lines.append(f"To ask it: nestling predict PHOTO --project {done.name}{stack_flag(stack)}")
        lines.append(f"To remove it: nestling destroy --project {done.name}{stack_flag(stack)}")
    return lines
