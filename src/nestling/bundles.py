"""The files that make up the code of a function, a job and an endpoint.

`python -m nestling.bundles FOLDER` writes a function's there, for `sam build`.
"""

import sys
from pathlib import Path

from nestling.core.storage.archives import Files

_PACKAGE = Path(__file__).resolve().parent
_IN_JOBS = ("__init__.py", "core", "analysis", "aws", "serving")


def app_root() -> Path:
    """The folder that holds `training/`: inside a wheel, at the top of a bundle, or in a checkout."""
    places = (_PACKAGE / "app", _PACKAGE.parent, _PACKAGE.parents[1])
    return next(place for place in places if (place / "training" / "bootstrap.py").is_file())


def function_files() -> Files:
    """Plan hands the job code to SageMaker, so the functions carry that too."""
    ours = _read(_PACKAGE, "bundles.py", *_IN_JOBS, "pipeline", under="nestling/")
    return ours | _read(app_root(), "functions", "training")


def job_files() -> Files:
    files = _read(_PACKAGE, *_IN_JOBS, under="nestling/") | _read(app_root(), "training")
    # Script mode runs a file at the top of the archive. It would install all of a requirements.txt beside
    # that, over the image's own versions, so that one is left for a user's script.
    return files | {"train.py": files["training/train.py"], "requirements.txt": b""}


def serving_files() -> Files:
    """The endpoint's code, as `training.serving`: every stored version's Verify job starts by that name."""
    files = _read(_PACKAGE, "serving", under="training/") | {"training/__init__.py": b""}
    shim = b"from training.serving.inference import model_fn, transform_fn\n"
    return files | {"inference.py": shim, "requirements.txt": files["training/serving/requirements.txt"]}


def export_files() -> Files:
    """The package that runs an exported model."""
    files = _read(_PACKAGE / "serving", ".", under="classify/")
    endpoint_only = ("inference.py", "verify.py", "pyfunc.py", "requirements.txt")
    return {name: data for name, data in files.items() if not name.endswith(endpoint_only)}


def bootstrap() -> bytes:
    return (app_root() / "training" / "bootstrap.py").read_bytes()


def write(files: Files, folder: Path) -> None:
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def _read(root: Path, *names: str, under: str = "") -> dict[str, bytes]:
    paths = (path for name in names for path in (root / name, *(root / name).rglob("*")))
    wanted = (path for path in paths if path.suffix in (".py", ".txt"))
    return {under + path.relative_to(root).as_posix(): path.read_bytes() for path in wanted}


if __name__ == "__main__":
    write(function_files(), Path(sys.argv[1]))
