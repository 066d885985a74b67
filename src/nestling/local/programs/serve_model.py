"""Plays SageMaker's scikit-learn container: a script's model_fn and transform_fn behind /invocations.

Arguments: the listening socket's descriptor, the model folder, the code folder and the number of threads.
"""

import hmac
import importlib
import logging
import os
import socket
import sys
import traceback

import flask
import waitress
from werkzeug.exceptions import HTTPException


def application(model_dir: str, token: str) -> flask.Flask:
    script = importlib.import_module(os.environ["SAGEMAKER_PROGRAM"].removesuffix(".py").replace("/", "."))
    transform = script.transform_fn
    model = script.model_fn(model_dir)
    default_accept = os.environ.get("SAGEMAKER_DEFAULT_INVOCATIONS_ACCEPT", "application/json")
    app = flask.Flask(__name__)

    @app.before_request
    def admit_only_the_daemon() -> None:
        if not hmac.compare_digest(
            flask.request.headers.get("X-Instance-Token", "").encode(), token.encode()
        ):
            flask.abort(403)

    @app.get("/ping")
    def ping() -> str:
        return ""

    @app.post("/invocations")
    def invocations() -> flask.Response:
        headers = flask.request.headers
        content_type, accept = headers.get("Content-Type", "application/json"), headers.get("Accept", "*/*")
        body: bytes | str = flask.request.get_data()
        try:
            # The container hands these two types over as text.
            if content_type in ("application/json", "text/csv"):
                body = flask.request.get_data().decode()
            result = transform(model, body, content_type, default_accept if accept == "*/*" else accept)
        except HTTPException:
            raise
        except Exception as error:
            traceback.print_exc()
            return flask.Response(f"{type(error).__name__}: {error}", 500, mimetype="text/plain")
        return result if isinstance(result, flask.Response) else flask.Response(result[0], mimetype=result[1])

    return app


def main(descriptor: str, model_dir: str, code_dir: str, threads: str) -> None:
    listener = socket.socket(fileno=int(descriptor))
    listener.set_inheritable(False)
    sys.path.insert(0, code_dir)
    app = application(model_dir, os.environ.pop("INSTANCE_TOKEN"))
    logging.getLogger("waitress").setLevel(logging.ERROR)
    waitress.serve(
        app,
        sockets=[listener],
        threads=int(threads),
        connection_limit=500,
        channel_timeout=10**9,
        inbuf_overflow=8 << 20,
        recv_bytes=1 << 18,
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
