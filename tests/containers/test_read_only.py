"""A serverless container runs as another user, who cannot write to the image's environment."""

import subprocess
import sys
import tarfile
from pathlib import Path

from nestling import bundles
from nestling.aws.stack import Stack
from nestling.pipeline.jobs.requests import Requests
from nestling.serving import verify
from tests.pipeline.conftest import STACK_VARIABLES

# What sagemaker-containers does as it starts, in one process, after the interpreter has looked at its path.
START = """
import pathlib, subprocess, sys
from nestling import bundles
bundles.write(bundles.serving_files(), code := pathlib.Path("code"))
(code / "setup.py").write_text("from setuptools import setup; setup(packages=[''], name='inference')")
subprocess.run([sys.executable, "-m", "pip", "install", "."], cwd=code, check=True)
sys.path[:] = [each for each in sys.path if not pathlib.Path(each, "training").is_dir()]
import inference
print(inference.model_fn.__code__.co_filename)
"""


def test_a_released_artifact_starts_with_nowhere_to_install(tmp_path, monkeypatch):
    for folder in ("trained", "installed"):
        (tmp_path / folder).mkdir(0o700)
        (tmp_path / folder / "file").touch(0o600)
    monkeypatch.setenv("NESTLING_PACKAGES", str(tmp_path / "installed"))
    verify._pack(tmp_path / "trained", None, tmp_path)
    with tarfile.open(tmp_path / "model.tar.gz") as archive:
        assert {member.mode & 0o007 for member in archive} == {0o004, 0o005}
        archive.extractall(tmp_path / "model", filter="data")

    given = Requests(Stack.from_environment(STACK_VARIABLES), "p", "code/").container("s3://b/k")[
        "Environment"
    ]
    variables = {name: value.replace("/opt/ml", str(tmp_path)) for name, value in given.items()}
    variables["PYTHONPATH"] += f":{Path(bundles.__file__).parents[1]}"
    # Even root cannot make a folder inside a file.
    variables |= {"PIP_PREFIX": f"{tmp_path}/model.tar.gz/venv", "PIP_NO_INDEX": "1", "PIP_NO_CACHE_DIR": "1"}
    done = subprocess.run(
        [sys.executable, "-c", START], cwd=tmp_path, env=variables, capture_output=True, text=True
    )
    assert done.stdout.endswith(f"{tmp_path}/code/training/serving/inference.py\n"), done.stderr
