"""Commands that call, describe, stop and start a project's endpoint."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

import typer
from rich.table import Table

from nestling.cli import versions
from nestling.cli.connect import connect
from nestling.cli.options import Json, Project, StackName
from nestling.cli.output import Output, percent, table
from nestling.core.errors import InputError
from nestling.core.labels import IMAGE_SUFFIXES
from nestling.pipeline import teardown
from nestling.pipeline.predictions import require_endpoint
from nestling.pipeline.release import housekeeping
from nestling.pipeline.services import Services
from nestling.pipeline.views import View

_SNIPPET = """\
import json
import boto3

with open("photo.jpg", "rb") as photo:
    response = boto3.client("sagemaker-runtime").invoke_endpoint(
        EndpointName="{name}", ContentType="application/x-image", Body=photo.read()
    )
print(json.load(response["Body"])["predictions"][0]["label"])
"""


def predict(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Images, or folders of them.")],
    project: Project,
    stack: StackName = None,
    as_json: Json = False,
) -> None:
    out, files = Output(as_json), [file for path in paths for file in find_images(path)]
    document = ask(connect(stack, out), project, files)
    source = [f"\nAnswered by version {document['version']}."] if document["version"] else []
    out.result(document, prediction_table(document), *source)


def ask(services: Services, project: str, files: list[Path]) -> View:
    def one(file: Path) -> View:
        try:
            return services.endpoints.predict(project, file.read_bytes())
        except InputError as error:
            raise InputError(f"{file}: {error}") from error

    require_endpoint(services, project)
    with ThreadPoolExecutor(2) as pool:
        answers = list(pool.map(one, files))
    predictions = [
        {"path": str(f), "version": a["version"], **a["predictions"][0]}
        for f, a in zip(files, answers, strict=True)
    ]
    return {
        "version": answers[-1]["version"],
        "compiler": answers[-1]["compiler"],
        "predictions": predictions,
    }


def prediction_table(document: View) -> Table:
    rows = (
        (
            p["path"],
            p["label"],
            percent(p["confidence"]),
            "unlike the training images" if p["unknown"] else "",
        )
        for p in document["predictions"]
    )
    return table(["image", "label", "confidence", ""], rows)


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
    if stop and start:
        raise InputError("Give --stop or --start, not both.")
    out = Output(as_json)
    services = connect(stack, out)
    services.projects.require(project)
    if start:
        since = versions.ended_releases(services, project)
        housekeeping.start(services, project)
        document, lines = versions.settle(services, project, since, True, out)
        versions.report(out, _describe(services, project) | document, lines)
    if stop:
        with out.stderr.status("Deleting the endpoint"):
            teardown.stop_endpoint(services, project)
    document = _describe(services, project)
    shown = [f"{document['endpoint']}: {document['state']}"]
    if document["live"]:
        shown += [
            f"Version {document['live']} is live. Compiler: {document['compiler'] or 'none'}.",
            f"\nA policy that can only call it:\n\n{json.dumps(document['policy'], indent=2)}",
            "\nTo call it"
            + ("" if stack else ', after eval "$(nestling env)"')
            + f":\n\n{document['snippet']}",
        ]
    out.result(document, *shown)


def _describe(services: Services, project: str) -> View:
    history, state = services.projects.history(project), services.endpoints.state(project)
    name, live = services.endpoints.name(project), housekeeping.live_release(services, project, history)
    statement = {
        "Effect": "Allow",
        "Action": "sagemaker:InvokeEndpoint",
        "Resource": services.endpoints.arn(project),
    }
    return {
        "endpoint": name,
        "state": state.status if state else "Stopped" if history.stopped else "NotDeployed",
        "live": live and live.version,
        "compiler": live and live.compiler,
        "policy": {"Version": "2012-10-17", "Statement": [statement]},
        "snippet": _SNIPPET.format(name=name),
    }


def find_images(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise InputError(f"{path} does not exist. Check the path.")
    found = [
        f
        for f in sorted(path.rglob("*"))
        if f.suffix.lower() in IMAGE_SUFFIXES and not f.name.startswith(".")
    ]
    if not found:
        raise InputError(f"{path} holds no file that ends in {', '.join(IMAGE_SUFFIXES)}.")
    return found
