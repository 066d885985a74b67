"""`connect`, and the methods that are about a stack as a whole."""

import json
from pathlib import Path

import boto3

from nestling.client import laptop
from nestling.client.arguments import PathLike
from nestling.client.cleanup import CleanupMethods
from nestling.client.compiling import CompileMethods
from nestling.client.demo import DemoMethods
from nestling.client.doctor import DoctorMethods
from nestling.client.pages import ConsoleMethods, MlflowMethods
from nestling.client.progress import ProgressReporter, Terminal
from nestling.client.project import Project
from nestling.client.runs import RunMethods
from nestling.client.session import Session, translate_errors
from nestling.client.sources import SourceMethods
from nestling.core.errors import InputError
from nestling.core.results import Result
from nestling.local import control
from nestling.local.home import DOCKER_HOST, LOOPBACK

SAM_VARIABLES = Path(".aws-sam/local-stack.json")
"""samconfig.toml names this file, so `sam local` refuses to start without it."""


class Up(Result):
    pid: int
    url: str
    bucket: str
    home: Path


class Down(Result):
    stopped: bool
    """False if it was not running."""


class Connection(
    SourceMethods,
    RunMethods,
    DemoMethods,
    CompileMethods,
    ConsoleMethods,
    MlflowMethods,
    CleanupMethods,
    DoctorMethods,
):
    """One stack. `connect` makes it."""

    def __repr__(self) -> str:
        session = self._session
        return (
            f"Connection(stack={session.stack!r})"
            if session.stack
            else f"Connection(home={str(session.home)!r})"
        )

    def project(self, name: str) -> Project:
        return Project(self._session, name)

    @translate_errors
    def projects(self) -> list[Project]:
        return [self.project(name) for name in self._session.open().projects.names()]

    @translate_errors
    def up(self) -> Up:
        """Start the local stack. It outlives this process, until `down`."""
        home, services = self._local_home(), self._session.open()
        running = laptop.require_up(home)
        return Up(pid=running.pid, url=running.endpoint_url, bucket=services.bucket.name, home=home)

    def down(self) -> Down:
        """Stop the local stack. Everything is kept."""
        return Down(stopped=control.down(self._local_home()))

    @translate_errors
    def env(self, *, sam: bool = False) -> dict[str, str]:
        """The variables that point `aws`, boto3 and `sam` at the local stack. Nothing is set.

        With `sam`, it also writes the functions' variables for `sam local`, under the working folder.
        """
        home, services = self._local_home(), self._session.open()
        variables = laptop.environment(home, services)
        if sam:
            function = services.clients["lambda"].get_function_configuration(
                FunctionName=f"{laptop.STACK}-sweep"
            )
            endpoint = {"AWS_ENDPOINT_URL": variables["AWS_ENDPOINT_URL"].replace(LOOPBACK, DOCKER_HOST)}
            document = {"Parameters": function["Environment"]["Variables"] | endpoint}
            SAM_VARIABLES.parent.mkdir(exist_ok=True)
            SAM_VARIABLES.write_text(json.dumps(document, indent=2))
        return variables

    def _local_home(self) -> Path:
        if (stack := self._session.stack) is not None:
            raise InputError(f"up, down and env are for the local stack, and {stack} is a deployed one.")
        return self._session.home


@translate_errors
def connect(
    stack: str | None = None,
    session: boto3.Session | None = None,
    *,
    home: PathLike | None = None,
    progress: bool = False,
) -> Connection:
    """Reach the deployed `stack`, with `session` or else boto3's usual credentials.

    With no `stack`, it is the local one under `home` (by default NESTLING_HOME). That starts when it is first
    needed, and AWS is never contacted. `progress` prints what is happening on stderr.
    """
    if stack is None and session is not None:
        raise InputError("A session is for a deployed stack. Name it with stack=, or leave out session=.")
    if stack is not None and home is not None:
        raise InputError("A home holds a local stack. Give home= or stack=, not both.")
    ours = Session(
        stack, Terminal() if progress else ProgressReporter(), session, Path(home) if home else None
    )
    if stack is not None:
        ours.open()
    return Connection(ours)
