"""Serving the review console."""

import logging
from threading import Thread
from urllib.parse import urlsplit

from nestling.client.link import Link
from nestling.client.pages import Pages
from nestling.console.api import Api
from nestling.console.server import listen
from nestling.pipeline.services import Services


def console(link: Link, port: int) -> Pages:
    services = link.open()
    # A stack that `sam deploy` put on the laptop has a name too, so its address is what tells.
    host = urlsplit(services.clients["cloudformation"].meta.endpoint_url).hostname
    api = Api(api_url(services, local=host == "127.0.0.1"), services.clients.session)
    place = f"{link.stack}, {services.stack.region}" if link.stack else "local stack"
    server = listen(api, services.clients, place, port)
    # A page asks for its parts all at once, which is no cause for a warning.
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    thread = Thread(target=server.run, name="nestling console", daemon=True)
    thread.start()

    def close() -> None:
        server.stop()
        thread.join()

    return Pages(url=server.url).served_by(thread.join, close)


def api_url(services: Services, *, local: bool) -> str:
    cloudformation = services.clients["cloudformation"]
    (described,) = cloudformation.describe_stacks(StackName=services.stack.name)["Stacks"]
    url: str = next(out["OutputValue"] for out in described["Outputs"] if out["OutputKey"] == "ApiUrl")
    if not local:
        return url
    # The laptop has one port for every service, and no name server for the API's own host.
    named = urlsplit(url)
    return f"{cloudformation.meta.endpoint_url}/_aws/execute-api/{named.netloc.partition('.')[0]}{named.path}"
