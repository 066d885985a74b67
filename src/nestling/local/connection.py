"""What a caller gives the local stack to deploy, and how it then reaches the stack."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from nestling.local import environment


@dataclass(frozen=True)
class Application:
    """A SAM template, with the zip file for each of its CodeUri and ContentUri values."""

    name: str
    template: Path
    code: Mapping[str, bytes] = field(repr=False)
    parameters: Mapping[str, str]


@dataclass(frozen=True)
class LocalConnection:
    pid: int
    endpoint_url: str
    access_key: str
    secret_key: str = field(repr=False)
    region: str

    def environment(self) -> dict[str, str]:
        """The variables that point boto3, `aws` and `sam` at this stack."""
        return environment.for_clients(self.endpoint_url, self.access_key, self.secret_key)
