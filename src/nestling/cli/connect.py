"""The client, with its progress on the command's stderr."""

from nestling.cli.output import Output
from nestling.client.connection import Connection
from nestling.client.link import Link


def connect(stack: str | None, out: Output) -> Connection:
    """No stack is reached until a method has checked its arguments."""
    return Connection(Link(stack, out))
