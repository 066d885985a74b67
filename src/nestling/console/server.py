"""The console's application, and its socket."""

import secrets
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import waitress
from botocore.exceptions import BotoCoreError, ClientError
from flask import Blueprint, Flask, Response, render_template, request, url_for
from jinja2 import PackageLoader, PrefixLoader
from waitress.wasyncore import close_all
from werkzeug.exceptions import HTTPException, RequestEntityTooLarge

from nestling.aws.clients import Clients, error_code
from nestling.console import policy_pages, project_pages, run_pages, traffic_pages
from nestling.console.api import SIGN_IN, Api, ApiError
from nestling.console.drafts import Drafts
from nestling.console.guard import HEADERS, HOST, Guard
from nestling.console.photos import MAX_UPLOAD_BYTES
from nestling.core.errors import InputError, NestlingError
from nestling.reports import rendering

_TEMPLATES = PrefixLoader({"console": PackageLoader("nestling.console")})


@dataclass(frozen=True)
class ConsoleServer:
    url: str
    run: Callable[[], None]
    stop: Callable[[], None] = lambda: None
    """Ends `run`, from another thread."""


def listen(api: Api, clients: Clients, drafts: Drafts, place: str, port: int) -> ConsoleServer:
    """Port 0 takes any free one. `place` names the stack on every page."""
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        raise InputError(f"Port {port} cannot be used: {error.strerror}. Choose another.") from error
    port, secret = listener.getsockname()[1], secrets.token_urlsafe(18)
    app = Guard(application(api, clients, drafts, place), port, secret)
    sockets: dict[int, Any] = {}
    server = waitress.create_server(app, map=sockets, sockets=[listener], threads=8, ident="nestling")

    def stop() -> None:
        server.task_dispatcher.shutdown()
        # The server's own thread closes the sockets, since it is waiting on them.
        server.trigger.pull_trigger(lambda: close_all(sockets))

    return ConsoleServer(f"http://{HOST}:{port}/{secret}/", server.run, stop)


def application(api: Api, clients: Clients, drafts: Drafts, place: str) -> Flask:
    app = Flask(__name__)
    app.register_blueprint(Blueprint("shared", __name__, rendering.STATIC, "/static/shared"))
    app.config.update(API=api, CLIENTS=clients, MAX_CONTENT_LENGTH=MAX_UPLOAD_BYTES)
    app.jinja_env = rendering.environment(_TEMPLATES)  # type: ignore[assignment]
    app.jinja_env.globals.update(url_for=url_for, place=place, styles=rendering.STYLES, offline=None)
    for pages in (project_pages, run_pages, policy_pages, traffic_pages):
        app.register_blueprint(pages.pages)
    _keep_drafts(app, drafts)
    for kind in (HTTPException, NestlingError, BotoCoreError, ClientError):
        app.register_error_handler(kind, _error_page)
    app.after_request(_protect)
    return app


def _keep_drafts(app: Flask, drafts: Drafts) -> None:
    @app.post("/drafts")
    def store_drafts() -> str:
        if not isinstance(values := request.json, dict):
            raise InputError("Give the drafts as an object.")
        drafts.update(request.args["page"], values)
        return ""

    def own_drafts() -> dict[str, Any]:
        # The page is still of use, and the person is told when a draft is first written.
        with suppress(NestlingError):
            return drafts.of(request.path)
        return {}

    app.jinja_env.globals.update(own_drafts=own_drafts, request=request)


def _protect(response: Response) -> Response:
    for name, value in HEADERS.items():
        response.headers.setdefault(name, value)
    return response


def _error_page(error: Exception) -> tuple[str, int]:
    status, message = 400 if isinstance(error, InputError) else 502, str(error)
    if isinstance(error, ApiError):
        status = error.status
    elif isinstance(error, ClientError) and "Expired" in error_code(error):
        status, message = 403, f"Your AWS credentials have expired. {SIGN_IN}"
    elif isinstance(error, RequestEntityTooLarge):
        status, message = 413, f"That is too large. The console takes up to {MAX_UPLOAD_BYTES >> 20} MB."
    elif isinstance(error, HTTPException):
        status, message = error.code or 500, error.description or message
    return render_template("console/error.html", status=status, message=message), status
