"""The command table, and how errors become messages and exit statuses."""

import atexit
import gc
import importlib
import inspect
import sys
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated, Any, NamedTuple, NoReturn

import typer

from nestling.cli.invocation import Invocation
from nestling.core.errors import InputError, NestlingError

Json = Annotated[bool, typer.Option("--json", help="Print one JSON document on stdout.")]
StackName = Annotated[
    str | None, typer.Option("--stack", help="A deployed stack, in place of the local one.")
]


class Command(NamedTuple):
    module: str
    panel: str
    summary: str


COMMANDS = {
    "demo": Command("demo", "Start here", "Take real images through the whole flow, to predictions."),
    "sample": Command("demo", "Start here", "Write the tutorial's images to a folder."),
    "check": Command("sources", "Runs", "Read a source's labels, without a stack or an image."),
    "run": Command("runs", "Runs", "Train on a source, or on the dataset as it stands, and follow the run."),
    "runs": Command("runs", "Runs", "List runs, newest first."),
    "show": Command("runs", "Runs", "Show a run's steps, verdict and data report."),
    "logs": Command("runs", "Runs", "Print what a run's jobs logged."),
    "retry": Command("runs", "Runs", "Go on with a failed or cancelled run, from its finished work."),
    "cancel": Command("runs", "Runs", "Cancel a run, and stop its job."),
    "register": Command("runs", "Runs", "Register a declined run anyway, with a recorded reason."),
    "dataset": Command("dataset", "Runs", "Show a project's dataset, or write it as a label file."),
    "correct": Command("dataset", "Runs", "Relabel or drop images for every later run, or undo that."),
    "resplit": Command("runs", "Runs", "Have the next run split the images afresh, after a preview."),
    "versions": Command("versions", "Versions", "List a project's versions."),
    "approve": Command("versions", "Versions", "Approve a version, and follow its release."),
    "reject": Command("versions", "Versions", "Reject a version. If it is live, the one before it returns."),
    "releases": Command("versions", "Versions", "List a project's releases, and who decided what."),
    "evaluate": Command("evaluations", "Versions", "Score a version on a labelled set, changing nothing."),
    "tradeoff": Command("evaluations", "Versions", "Show what costs, or a promised precision, would change."),
    "policy": Command("evaluations", "Versions", "Give a version's model another policy, as a new version."),
    "export": Command("versions", "Versions", "Write a version as a folder, or as one file for a device."),
    "promote": Command("versions", "Versions", "Offer a version's very model to another project or stack."),
    "console": Command("pages", "Versions", "Open the review page."),
    "report": Command("runs", "Versions", "Write runs' evidence, or tuning charts, as one offline file."),
    "mlflow": Command("pages", "Versions", "Open MLflow, where every run is tracked."),
    "compile": Command("versions", "Versions", "Compile any training job's model, and deploy it if asked."),
    "predict": Command("predictions", "Predictions", "Ask a project's endpoint about images."),
    "explain": Command(
        "predictions", "Predictions", "Show where a class is seen, and the likest training images."
    ),
    "label": Command("predictions", "Predictions", "Label a folder or an S3 prefix with a batch job."),
    "watch": Command(
        "predictions", "Predictions", "Check the captured traffic, or frames from devices, for drift."
    ),
    "suggest": Command("predictions", "Predictions", "Choose the images that are most worth labelling next."),
    "endpoint": Command("predictions", "Predictions", "Show how to call the endpoint, or stop or start it."),
    "settings": Command("stack", "Stack", "Show or change a project's settings."),
    "up": Command("stack", "Stack", "Start the local stack."),
    "down": Command("stack", "Stack", "Stop the local stack. Everything is kept."),
    "env": Command("stack", "Stack", "Print exports that point aws, boto3 and sam at the local stack."),
    "doctor": Command("stack", "Stack", "Check a stack's requests, quotas, images, Neo and roles."),
    "prune": Command("stack", "Stack", "Free the space that nothing needs, after a preview."),
    "erase": Command("erasing", "Stack", "Remove every copy of some images, or a project, after a preview."),
    "destroy": Command("stack", "Stack", "Remove jobs, endpoints, alarms and captures, after a preview."),
}
_WITHOUT_STACK = ("sample", "up", "down", "env")


def main() -> NoReturn:
    # Otherwise a quarter of a command's start and end goes to scanning what its imports made.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    arguments = _command_first(sys.argv[1:] or ["--help"])
    cli = Invocation("--json" in arguments)
    try:
        sys.exit(application(arguments[0])(arguments, prog_name="nestling", standalone_mode=False) or 0)
    except InputError as error:
        cli.fail(str(error), 2)
    except (NestlingError, OSError) as error:
        cli.fail(str(error), 1)
    except (typer.Abort, KeyboardInterrupt):
        cli.fail("Interrupted. A run or release that has begun goes on by itself.", 130)
    except Exception as error:
        if not hasattr(error, "format_message"):  # It is no usage error but a bug, and keeps its traceback.
            raise
        cli.fail(f"{error.format_message()} Add --help for usage.", 2)


def _command_first(arguments: list[str]) -> list[str]:
    """Allow `--json` and `--stack NAME` before the command as well as after it."""
    leading = 0
    while leading < len(arguments) and arguments[leading].startswith(("--json", "--stack")):
        leading += 2 if arguments[leading] == "--stack" else 1
    return arguments[leading:] + arguments[:leading]


def application(wanted: str) -> typer.Typer:
    """Only the wanted command's module is imported, which keeps `--help` quick."""
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode="markdown")
    app.callback()(_root)
    for name, command in COMMANDS.items():
        if name != wanted:
            app.command(name, help=command.summary, rich_help_panel=command.panel)(lambda: None)
            continue
        target = getattr(importlib.import_module(f"nestling.cli.{command.module}"), name)
        if isinstance(target, dict):
            app.add_typer(group := typer.Typer(), name=name, help=command.summary)
            for subcommand, function in target.items():
                group.command(subcommand, help=function.__doc__)(_with_common_options(name, function))
        else:
            summary = f"{command.summary}\n\n{target.__doc__ or ''}"
            app.command(name, help=summary)(_with_common_options(name, target))
    return app


def _with_common_options(name: str, command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer --stack and --json in place of the command's first parameter, which they are made into."""

    def call(*, stack: StackName = None, as_json: Json = False, **options: Any) -> None:
        command(Invocation(as_json, stack), **options)

    _, *own = inspect.signature(command).parameters.values()
    stack, as_json, _ = inspect.signature(call).parameters.values()
    common = [as_json] if name in _WITHOUT_STACK else [stack, as_json]
    call.__signature__ = inspect.Signature([*own, *common])  # type: ignore[attr-defined]
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in [*own, *common]}
    return call


def _print_version(asked: bool) -> None:
    if asked:
        print(f"nestling {version('nestling')}")
        raise typer.Exit


def _root(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Upload labelled images; get a trained, checked, approved and served classifier.

    Commands use the local stack, and never contact AWS, unless they are given --stack NAME.
    """
