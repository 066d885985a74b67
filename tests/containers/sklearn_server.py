"""Stands in for the thin layer that the scikit-learn image adds to sagemaker-containers, and for its `serve`.

That layer is not published as a package. Everything that it calls here is AWS's own.
"""

import collections
import collections.abc
import importlib
import os
import re
from pathlib import Path

collections.Mapping = collections.abc.Mapping  # The image patches this into the library's source.

from sagemaker_containers import _env, _server, _transformer, _worker  # noqa: E402

app = None


def main(environ, start_response):
    """As in the image, nothing keeps a second request from loading the model while the first does."""
    global app
    if app is None:
        name = _env.ServingEnv().module_name
        script = importlib.import_module(name)
        transformer = _transformer.Transformer(model_fn=script.model_fn, transform_fn=script.transform_fn)
        transformer.initialize()
        app = _worker.Worker(transform_fn=transformer.transform, module_name=name)
    return app(environ, start_response)


def serve():
    """The server's own start, with the files that it would keep in /etc and /tmp moved to TMPDIR."""
    folder = Path(os.environ["TMPDIR"])
    template = Path(_server.nginx_config_template_file).read_text().replace("/tmp/", f"{folder}/")
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    buffers = " ".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
    template = template.replace("include /etc/nginx/mime.types;", buffers)
    template = re.sub(r"access_log .*;", "access_log off;", template).replace("/dev/stderr", "stderr")
    # nginx would otherwise hand requests to a user who cannot enter the folder.
    (folder / "nginx.template").write_text(("user root root;\n" if os.geteuid() == 0 else "") + template)
    _server.nginx_config_template_file = str(folder / "nginx.template")
    _server.nginx_config_file = str(folder / "nginx.conf")
    _server.UNIX_SOCKET_BIND = f"unix:{folder}/gunicorn.sock"
    _server.start(f"{Path(__file__).stem}:main")


if __name__ == "__main__":
    serve()
