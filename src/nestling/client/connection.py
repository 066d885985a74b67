"""`connect`, and the methods of the commands that are about a stack as a whole."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import boto3

from nestling.client import demo, laptop, mlflow, pruning, runs, sample, teardown
from nestling.client.arguments import Overrides, PathLike, empty_folder, read_settings
from nestling.client.commands import Commands
from nestling.client.demo import Demo
from nestling.client.laptop import Down, Up
from nestling.client.link import Link, explained
from nestling.client.mlflow import MlflowPages
from nestling.client.pages import Pages
from nestling.client.progress import Progress
from nestling.client.project import Project
from nestling.client.pruning import Pruned
from nestling.client.sample import Sample
from nestling.client.teardown import Destroyed
from nestling.client.terminal import Terminal
from nestling.core.errors import InputError
from nestling.core.models import neo
from nestling.core.results import ResultList
from nestling.pipeline.review.views import Run

if TYPE_CHECKING:
    from nestling.client.compiling import Compiled


@explained
def connect(
    stack: str | None = None,
    session: boto3.Session | None = None,
    *,
    home: PathLike | None = None,
    progress: bool = False,
) -> "Connection":
    """Reach the deployed `stack`, with `session` or else boto3's usual credentials.

    With no `stack`, it is the local one under `home` (by default NESTLING_HOME). That starts when it is first
    needed, and AWS is never contacted. `progress` prints what is happening on stderr.
    """
    if stack is None and session is not None:
        raise InputError("A session is for a deployed stack. Name it with stack=, or leave out session=.")
    if stack is not None and home is not None:
        raise InputError("A home holds a local stack. Give home= or stack=, not both.")
    link = Link(stack, Terminal() if progress else Progress(), session, Path(home) if home else None)
    if stack is not None:
        link.open()
    return Connection(link)


class Connection(Commands):
    """One stack. `connect` makes it."""

    def __repr__(self) -> str:
        link = self._link
        return f"Connection(stack={link.stack!r})" if link.stack else f"Connection(home={str(link.home)!r})"

    def project(self, name: str) -> Project:
        return Project(self._link, name)

    @explained
    def projects(self) -> list[Project]:
        return [self.project(name) for name in self._link.open().projects.names()]

    @explained
    def runs(self, *, limit: int | None = None) -> ResultList[Run]:
        """The runs of every project, newest first."""
        return runs.runs(self._link, None, limit)

    @explained
    def demo(self) -> Demo:
        """Take real images through the whole flow, to predictions."""
        return demo.demo(self._link)

    @explained
    def sample(self, output: PathLike) -> Sample:
        """Write the tutorial's images to a new or empty folder. No stack is needed."""
        return sample.sample(self._link.progress, empty_folder(output))

    @explained
    def compile(
        self,
        source: PathLike,
        *,
        target: str = "ml_c5",
        input_shapes: Mapping[str, Sequence[int]] | Iterable[str] = (),
        framework: str | None = None,
        framework_version: str | None = None,
        compiler_options: str | None = None,
        output: PathLike | None = None,
        deploy: bool = False,
        name: str | None = None,
        image: str | None = None,
        images: PathLike | None = None,
        settings: Overrides = None,
    ) -> "Compiled":
        """Compile the model of a training job, an S3 URI or a path, and deploy it if asked."""
        from nestling.client import compiling  # ONNX is slow to import.

        if isinstance(input_shapes, Mapping):
            input_shapes = [f"{key}={','.join(map(str, sizes))}" for key, sizes in input_shapes.items()]
        order = compiling.Order(
            source=os.fspath(source),
            target=target,
            shapes=neo.parse_shapes(list(input_shapes)),
            framework=framework,
            framework_version=framework_version,
            compiler_options=compiler_options,
            output=Path(output) if output else None,
            deploy=deploy,
            name=name,
            image=image,
            images=Path(images) if images else None,
            overrides=read_settings(settings),
        )
        return compiling.compile_model(self._link, order)

    @explained
    def console(self, *, port: int = 0) -> Pages:
        """Serve the review page on loopback. Its address holds a secret: whoever has it can act as you."""
        from nestling.client import console  # Flask and the charts are slow to import.

        return console.console(self._link, port)

    @explained
    def mlflow(self, *, port: int = 0) -> MlflowPages:
        """The pages of the stack's MLflow server. A database on this machine is served on loopback."""
        return mlflow.mlflow(self._link, None, port)

    @explained
    def destroy(self, *, yes: bool = False) -> Destroyed:
        """List every project's jobs, endpoints, alarms and captures, and with `yes` remove them."""
        return teardown.destroy(self._link, None, yes)

    @explained
    def prune(self, *, yes: bool = False) -> Pruned:
        """List the files that no kept version, run or rollback needs, and with `yes` remove them for good."""
        return pruning.prune(self._link, None, yes)

    @explained
    def up(self) -> Up:
        """Start the local stack. It outlives this process, until `down`."""
        return laptop.up(self._link)

    def down(self) -> Down:
        """Stop the local stack. Everything is kept."""
        return laptop.down(self._link)

    @explained
    def env(self) -> dict[str, str]:
        """The variables that point `aws`, boto3 and `sam` at the local stack. Nothing is set."""
        return laptop.env(self._link)
