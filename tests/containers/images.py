"""Environments with the Python and the package versions of SageMaker's two images."""

import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from tests.containers.pins import HERE, JOBS, ROOT, SERVING

UV = Path(sys.executable).with_name("uv")
TOOLS = ROOT / ".tools/containers"


def call(*command):
    done = subprocess.run(list(map(str, command)), cwd=HERE, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


@cache
def tools():
    """Python 3.12, as uv is to be told it, and the folder of nginx."""
    if shutil.which("micromamba") and not (TOOLS / "bin/nginx").exists():
        call("micromamba", "create", "-y", "-p", TOOLS, "-c", "conda-forge", "python=3.12", "nginx")
    if (TOOLS / "bin/nginx").exists():
        return TOOLS / "bin/python3.12", TOOLS / "bin"
    nginx = shutil.which("nginx")
    assert nginx, "These tests need nginx on the PATH, or micromamba to fetch it with."
    return "3.12", Path(nginx).parent


def build(image, folder):
    """Returns the environment's bin folder. The images override their toolkits' stale pins, as this does."""
    listing = HERE / f"{image}-image.txt"
    call(UV, "venv", "--no-config", "--python", tools()[0], folder)
    call(UV, "pip", "install", "--no-config", "--python", folder, "-r", listing, "--override", listing)
    return folder / "bin"


def download_wheels(folder):
    """As docs/aws.md tells users to."""
    for requirements in (JOBS, SERVING):
        call(
            *(sys.executable, "-m", "pip", "download", "-r", requirements, "-d", folder, "--no-deps"),
            *("--only-binary=:all:", "--python-version", "3.12"),
            *("--platform", "manylinux_2_28_x86_64", "--platform", "manylinux2014_x86_64"),
        )
    return sorted(folder.iterdir())
