"""The command that serves the review console."""

import logging
import sys
import webbrowser
from threading import Thread
from typing import Annotated
from urllib.parse import urlsplit

import typer

from nestling.cli.connect import connect
from nestling.cli.options import Json, StackName
from nestling.cli.output import Output
from nestling.console.api import Api
from nestling.console.server import listen
from nestling.pipeline.services import Services


def console(
    port: Annotated[int, typer.Option(min=0, max=65535, help="A port on 127.0.0.1; 0 takes a free one.")] = 0,
    browse: Annotated[bool, typer.Option("--open/--no-open", help="Open it in your browser.")] = True,
    stack: StackName = None,
    as_json: Json = False,
) -> None:
    """It serves until you press Ctrl-C. Its address holds a secret: whoever has it here can act as you."""
    out = Output(as_json)
    services = connect(stack, out)
    api = Api(api_url(services, local=stack is None), services.clients.session)
    place = f"{stack}, {services.stack.region}" if stack else "local stack"
    server = listen(api, services.clients, place, port)
    # A page asks for its parts all at once, which is no cause for a warning.
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    out.result({"url": server.url}, server.url)
    sys.stdout.flush()
    out.note("Press Ctrl-C to stop the console. Runs and releases go on without it.", "dim")
    if browse:
        # Some browsers return only when they close.
        Thread(target=webbrowser.open, args=[server.url], daemon=True).start()
    server.run()


def api_url(services: Services, *, local: bool) -> str:
    cloudformation = services.clients["cloudformation"]
    (described,) = cloudformation.describe_stacks(StackName=services.stack.name)["Stacks"]
    url: str = next(out["OutputValue"] for out in described["Outputs"] if out["OutputKey"] == "ApiUrl")
    if not local:
        return url
    # The laptop has one port for every service, and no name server for the API's own host.
    named = urlsplit(url)
    return f"{cloudformation.meta.endpoint_url}/_aws/execute-api/{named.netloc.partition('.')[0]}{named.path}"
