"""Plays SageMaker's scikit-learn container: a script's model_fn and transform_fn behind /invocations.

As there, gunicorn runs gevent workers, one for each core unless SAGEMAKER_MODEL_SERVER_WORKERS says
otherwise, and each request that finds its worker without a model calls model_fn.

Arguments: the listening socket's descriptor, the model folder and the code folder.
"""

import hmac
import importlib
import os
import sys
import traceback
from collections.abc import Callable
from typing import Any

from gunicorn.app.base import BaseApplication


def application(model_dir: str, token: str) -> Callable[..., Any]:
    import flask  # Only in a worker, after gevent has patched what it imports.
    from werkzeug.exceptions import HTTPException

    default_accept = os.environ.get("SAGEMAKER_DEFAULT_INVOCATIONS_ACCEPT", "application/json")
    app, loaded = flask.Flask(__name__), dict[str, Any]()

    @app.before_request
    def admit_and_load() -> None:
        if not hmac.compare_digest(
            flask.request.headers.get("X-Instance-Token", "").encode(), token.encode()
        ):
            flask.abort(403)
        if not loaded:
            name = os.environ["SAGEMAKER_PROGRAM"].removesuffix(".py").replace("/", ".")
            script = importlib.import_module(name)
            loaded.update(transform=script.transform_fn, model=script.model_fn(model_dir))

    @app.errorhandler(Exception)
    def report(error: Exception) -> HTTPException | flask.Response:
        if isinstance(error, HTTPException):
            return error
        traceback.print_exception(error)
        return flask.Response(f"{type(error).__name__}: {error}", 500, mimetype="text/plain")

    @app.get("/ping")
    def ping() -> str:
        return ""

    @app.post("/invocations")
    def invocations() -> flask.Response:
        headers = flask.request.headers
        content_type, accept = headers.get("Content-Type", "application/json"), headers.get("Accept", "*/*")
        body: bytes | str = flask.request.get_data()
        if content_type in ("application/json", "text/csv"):  # The container hands these over as text.
            body = flask.request.get_data(as_text=True)
        accept = default_accept if accept == "*/*" else accept
        result = loaded["transform"](loaded["model"], body, content_type, accept)
        return result if isinstance(result, flask.Response) else flask.Response(result[0], mimetype=result[1])

    return app


class ModelServer(BaseApplication):
    def __init__(self, descriptor: str, model_dir: str) -> None:
        self._descriptor, self._model_dir = descriptor, model_dir
        self._token = os.environ.pop("INSTANCE_TOKEN")
        super().__init__()

    def load_config(self) -> None:
        options = {
            "bind": f"fd://{self._descriptor}",
            "worker_class": "gevent",
            "workers": os.environ.get("SAGEMAKER_MODEL_SERVER_WORKERS", os.environ["SM_NUM_CPUS"]),
            "timeout": os.environ.get("SAGEMAKER_MODEL_SERVER_TIMEOUT", 60),
            "keepalive": 10**6,
            "loglevel": "error",
            "control_socket_disable": True,
        }
        for name, value in options.items():
            self.cfg.set(name, value)

    def load(self) -> Callable[..., Any]:
        return application(self._model_dir, self._token)


if __name__ == "__main__":
    descriptor, model_dir, code_dir = sys.argv[1:]
    sys.path.insert(0, code_dir)
    ModelServer(descriptor, model_dir).run()
