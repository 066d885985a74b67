"""Keeping other sites in the same browser, and other users of the machine, out of the console and MLflow.

The launch's secret is the first part of every path. A cookie would not do: browsers send it to every port
of 127.0.0.1.
"""

import hmac
from collections.abc import Iterable
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from werkzeug.wrappers import Request, Response

HOST = "127.0.0.1"
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data: blob:; "
        "connect-src 'self'; frame-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
# Vega compiles code as it runs. The sandbox gives its page no origin, so it can reach nothing of ours.
CHART_HEADERS = {
    "Content-Security-Policy": (
        "sandbox allow-scripts; default-src 'none'; script-src 'unsafe-inline' 'unsafe-eval'; "
        "style-src 'unsafe-inline'; img-src data: blob:; frame-ancestors 'self'"
    ),
    # Browsers refuse to open a sandboxed page that has any other.
    "Cross-Origin-Opener-Policy": "unsafe-none",
}


class Guard:
    def __init__(
        self, app: WSGIApplication, port: int, secret: str, command: str = "console", programs: bool = False
    ) -> None:
        """`programs` lets a client that is no browser, and has the secret, do more than read."""
        self._app, self._secret, self._command, self._programs = app, secret, command, programs
        self._hosts = (f"{HOST}:{port}", f"localhost:{port}")

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        secret, slash, path = environ["PATH_INFO"].removeprefix("/").partition("/")
        if reason := self._objection(Request(environ), secret):
            return Response(reason, 403, HEADERS, mimetype="text/plain")(environ, start_response)
        return self._app(environ | {"SCRIPT_NAME": f"/{secret}", "PATH_INFO": slash + path}, start_response)

    def _objection(self, request: Request, secret: str) -> str | None:
        host, origin = request.headers.get("Host"), request.headers.get("Origin")
        if host not in self._hosts:
            return f"The console answers only at {self._hosts[0]}."
        # Browsers name the origin of everything but a plain GET.
        needs_origin = not self._programs and request.method not in ("GET", "HEAD")
        if origin != f"http://{host}" and (origin or needs_origin):
            return "The console answers only its own pages."
        if not hmac.compare_digest(secret.encode(), self._secret.encode()):
            return f"Open the address that `nestling {self._command}` printed. It is new at every launch."
        return None
