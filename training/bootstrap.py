"""Starts a processing job, which has no script mode: `python3 bootstrap.py MODULE [ARGUMENT...]`.

It unpacks the code that lies beside it, installs what the image lacks, and calls the module's main().
It runs before any of that is there, so it uses the standard library alone.
"""

import atexit
import gc
import importlib
import importlib.metadata
import os
import re
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

MAX_MESSAGE_BYTES = 1000


def collect_garbage_rarely() -> None:
    """Otherwise a fifth of a short job goes to scanning what TensorFlow or MLflow made as it was imported."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


def main() -> None:
    collect_garbage_rarely()
    with tempfile.TemporaryDirectory() as scratch:
        code, packages = Path(scratch, "code"), Path(scratch, "packages")
        try:
            with tarfile.open(Path(__file__).with_name("code.tar.gz")) as archive:
                archive.extractall(code, filter="data")
            _install(_missing(code / "requirements.txt"), packages)
            # Last, so that a dependency's dependencies never displace the image's own.
            sys.path[:] = [str(code), *sys.path, str(packages)]
            importlib.import_module(sys.argv.pop(1)).main()
        except SystemExit as stop:
            if isinstance(stop.code, str):
                _leave_message(stop.code)
            raise
        except Exception as error:
            _leave_message(f"{type(error).__name__}: {error}")
            raise


def _missing(requirements: Path) -> list[str]:
    missing = []
    for line in requirements.read_text().splitlines():
        if name := re.match(r"[\w.-]+", line):
            try:
                importlib.metadata.distribution(name[0])
            except importlib.metadata.PackageNotFoundError:
                missing.append(line.partition("#")[0].strip())
    return missing


def _install(requirements: list[str], folder: Path) -> None:
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--target", str(folder), *requirements]
    if requirements and subprocess.run(command, check=False).returncode:
        raise SystemExit(
            f"Could not install {', '.join(requirements)}. If jobs have no internet, stage the wheels in the "
            "bucket and set the stack's WheelsPrefix parameter."
        )


def _leave_message(message: str) -> None:
    """SageMaker reports this file as the job's ExitMessage."""
    path = Path(os.environ["NESTLING_EXIT_MESSAGE"])
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(message.encode()[:MAX_MESSAGE_BYTES].decode(errors="ignore"), encoding="utf-8")


if __name__ == "__main__":
    main()
