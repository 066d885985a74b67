"""Serves MLflow's pages behind the console's guard, in a process of its own."""

import os
import sys

import waitress

from nestling.console.guard import HOST, Guard

# Other users of the machine can read a command line, but not a variable.
SECRET_VARIABLE = "NESTLING_PAGES_SECRET"


def main(port: int, uri: str, artifact_root: str) -> None:
    from mlflow.server import app, constants

    os.environ[constants.BACKEND_STORE_URI_ENV_VAR] = uri
    os.environ[constants.ARTIFACT_ROOT_ENV_VAR] = artifact_root
    guarded = Guard(app, port, os.environ.pop(SECRET_VARIABLE), command="mlflow", programs=True)
    waitress.serve(guarded, host=HOST, port=port, threads=8, ident="nestling")


if __name__ == "__main__":
    main(int(sys.argv[1]), *sys.argv[2:])
