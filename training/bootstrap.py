"""Starts a processing job, which has no script mode: `python3 bootstrap.py MODULE [ARGUMENT...]`.

It unpacks the code that lies beside it, installs what that job needs and the image lacks, and calls the
module's main(). It runs before any of that is there, so it uses the standard library alone.
"""

import atexit
import gc
import importlib
import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

MAX_MESSAGE_BYTES = 1000
# The jobs that embed, and a build for CUDA 12, which TensorFlow's GPU image has.
_EMBEDDING_JOBS = ("embed_set", "process", "select")
GPU_RUNTIME = "onnxruntime-gpu==1.26.0"
_PIN = re.compile(r"^(?P<pin>(?P<name>[\w.-]+)==\S+) +# for (?P<needers>.+)$", re.MULTILINE)


def collect_garbage_rarely() -> None:
    """Otherwise a fifth of a short job goes to scanning what TensorFlow or MLflow made as it was imported."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


def main() -> None:
    collect_garbage_rarely()
    module = sys.argv.pop(1)
    with tempfile.TemporaryDirectory() as code:
        try:
            with tarfile.open(Path(__file__).with_name("code.tar.gz")) as archive:
                archive.extractall(code, filter="data")
            sys.path.insert(0, code)
            with packages_for(Path(code, *module.split("."))):
                importlib.import_module(module).main()
        except SystemExit as stop:
            if isinstance(stop.code, str):
                _leave_message(stop.code)
            raise
        except Exception as error:
            _leave_message(f"{type(error).__name__}: {error}")
            raise


@contextmanager
def packages_for(job: Path) -> Iterator[None]:
    """Within the block, this process and its children have what the nearest requirements.txt gives `job`.

    If anything had to be installed, NESTLING_PACKAGES names its folder.
    """
    lists = (folder / "requirements.txt" for folder in job.parents)
    pins = missing(next(filter(Path.is_file, lists)).read_text(), job.stem)
    if not pins:
        yield
        return
    with tempfile.TemporaryDirectory() as folder:
        # The list is whole, and pip would fetch the image's own packages again for a --target.
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", folder]
        print(f"Installing {' '.join(pins)}", flush=True)
        if subprocess.run([*pip, *pins], check=False).returncode:
            raise SystemExit(
                f"Could not install {', '.join(pins)}. If jobs have no internet, stage the wheels in the "
                "bucket and set the stack's WheelsPrefix parameter."
            )
        # First on the path, or the image's build of ONNX Runtime would hide the GPU's.
        sys.path.insert(0, folder)
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
        os.environ["NESTLING_PACKAGES"] = folder
        yield


def missing(requirements: str, job: str) -> list[str]:
    """A package that is there is left at its own version, and is trusted to have its dependencies."""
    pins: dict[str, str] = {}
    lines = list(_PIN.finditer(requirements))
    for needers in ({job}, pins.keys()):
        for line in lines:
            if not needers.isdisjoint(line["needers"].split(", ")) and not _installed(line["name"]):
                pins[line["name"]] = line["pin"]
    # Staged wheels are copied into every job, so they leave this large one out.
    can_use_gpu = job in _EMBEDDING_JOBS and shutil.which("nvidia-smi") and "PIP_NO_INDEX" not in os.environ
    # The image may have the CPU's build under the usual name, so that one being there proves nothing.
    if can_use_gpu and not _installed("onnxruntime-gpu"):
        pins["onnxruntime"] = GPU_RUNTIME
    return list(pins.values())


def _installed(name: str) -> bool:
    return any(importlib.metadata.distributions(name=name))


def _leave_message(message: str) -> None:
    """SageMaker reports this file as the job's ExitMessage."""
    path = Path(os.environ["NESTLING_EXIT_MESSAGE"])
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(message.encode()[:MAX_MESSAGE_BYTES].decode(errors="ignore"), encoding="utf-8")


if __name__ == "__main__":
    main()
