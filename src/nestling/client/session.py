"""The session with one stack, and the base classes of the methods that use it."""

import os
import threading
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, ParamSpec, TypeVar

from platformdirs import user_data_path

from nestling.client.progress import ProgressReporter
from nestling.core.errors import StackError
from nestling.core.storage.names import check_project

# boto3 is imported late, so that reading a local source does not wait for it.
if TYPE_CHECKING:
    import boto3

    from nestling.pipeline.services import Services


Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")


class Session:
    """Reaches a deployed stack, or else the local one, which it starts when that is first needed."""

    def __init__(
        self,
        stack: str | None,
        progress: ProgressReporter,
        aws: "boto3.Session | None" = None,
        home: Path | None = None,
    ) -> None:
        self.stack, self.progress, self._aws = stack, progress, aws
        home = home or Path(os.environ.get("NESTLING_HOME") or user_data_path("nestling"))
        self.home = home.expanduser().absolute()
        self._services: Services | None = None
        self._opening = threading.Lock()

    def open(self) -> "Services":
        """Call it once for a piece of work: each call starts a local stack that has been stopped."""
        from nestling.aws.clients import Clients
        from nestling.aws.stack import Stack
        from nestling.client import laptop
        from nestling.pipeline.services import Services

        with self._opening:
            if self.stack is None:
                if not (self._services and laptop.is_up(self.home)):
                    self._services = laptop.start(self.home, self.progress)
            elif not self._services:
                clients = Clients(self._aws)
                self._services = Services(clients, Stack.discover(clients, self.stack))
            return self._services

    def reaching(self, other: "str | StackClient | None") -> "Session":
        """The session for another stack, which is this one if that names no other."""
        found = other._session if isinstance(other, StackClient) else None
        found = found or (Session(other, self.progress, self._aws) if isinstance(other, str) else self)
        is_same = found.stack == self.stack and (
            found._aws is self._aws if self.stack else found.home == self.home
        )
        return self if is_same else found


class StackClient:
    """The base of the methods that a connection has. A project has some of them too."""

    _scope: str | None = None
    """The one project that a method covers, if not all of them."""

    def __init__(self, session: Session) -> None:
        self._session = session


class ProjectClient(StackClient):
    """The base of the methods that only a project has."""

    def __init__(self, session: Session, name: str) -> None:
        super().__init__(session)
        self.name = check_project(name)
        self._scope = name


def translate_errors(method: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """Turn boto3's errors into ours, so that a caller has one family to catch."""

    @wraps(method)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Returned:
        try:
            return method(*arguments, **options)
        except Exception as error:
            from botocore.exceptions import BotoCoreError, ClientError, ConnectionError

            if isinstance(error, ConnectionError):
                advice = "If it is local, `nestling up` starts it and resumes."
                raise StackError(f"The stack cannot be reached. {advice} {error}") from error
            if isinstance(error, BotoCoreError | ClientError):
                raise StackError(str(error)) from error
            raise

    return call
