"""Each job installs what it imports and its image lacks, at the versions that the tests ran."""

import re
import subprocess
import sys
import zipfile

import pytest

from nestling import bundles
from nestling.core.storage.archives import as_tar_gz
from tests.containers import pins
from training import bootstrap

REQUIREMENTS = """\
absent-a==1.0  # for split, absent-b
absent-b==2.0  # for train
numpy==0.1  # for split, train
absent-c==3.0  # for absent-a
absent-d==4.0  # for numpy
"""


@pytest.mark.parametrize(("path", "expected"), [(pins.JOBS, pins.for_jobs), (pins.SERVING, pins.for_serving)])
def test_the_requirements_follow_the_imports_and_the_lock(path, expected):
    assert path.read_text() == expected(), "Run `python -m tests.containers.pins`."


def test_a_new_import_deep_inside_a_job_is_noticed():
    files = dict(bundles.job_files())
    files["training/data/shards.py"] += b"\ndef later():\n    from training.jobs import added\n"
    files["training/jobs/added.py"] = b"import waitress\n"
    (line,) = set(pins.for_jobs(files).splitlines()) - set(pins.JOBS.read_text().splitlines())
    assert re.fullmatch(r"waitress==\S+  # for .*process.*", line)


def test_no_job_hides_an_import_from_the_pins():
    hiding = [
        name for name, code in bundles.job_files().items() if re.search(rb"import_module|__import__", code)
    ]
    # The first loads the Python API when it is asked for, which no job does. The pins follow tasks' lookups.
    allowed = {"nestling/__init__.py", "training/bootstrap.py"}
    assert {name for name in hiding if not name.endswith("/tasks/__init__.py")} == allowed


@pytest.mark.parametrize("job", ["prepare", "process", "select", "split", "evaluate"])
def test_only_a_job_that_makes_models_installs_what_makes_them(job, monkeypatch):
    monkeypatch.setattr(bootstrap, "_installed", lambda name: False)
    names = {pin.partition("==")[0] for pin in bootstrap.missing(pins.JOBS.read_text(), job)}
    makers = {"tf2onnx", "huggingface-hub"}
    assert names & makers == (makers if job in ("prepare", "select") else set())


@pytest.mark.parametrize(
    ("job", "variables", "expected"),
    [
        ("process", {}, ["onnxruntime-gpu"]),
        ("evaluate", {}, []),
        ("process", {"PIP_NO_INDEX": "1"}, []),
        ("process", {"PATH": ""}, []),
    ],
)
def test_a_job_that_embeds_on_a_gpu_host_installs_the_gpu_runtime_over_the_images_own(
    job, variables, expected, monkeypatch, tmp_path
):
    listing = (pins.HERE / "training-image.txt").read_text()
    for name, version in re.findall(r"^([\w-]+)==(\S+)", listing, re.MULTILINE):
        (info := tmp_path / f"{name.replace('-', '_')}-{version}.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    (tmp_path / "nvidia-smi").touch(0o755)
    monkeypatch.setattr("sys.path", [str(tmp_path)])  # The image's packages, in place of this environment's.
    assert bootstrap._installed("onnxruntime")
    monkeypatch.setattr("os.environ", {"PATH": str(tmp_path), **variables})
    names = [pin.partition("==")[0] for pin in bootstrap.missing(pins.JOBS.read_text(), job)]
    assert [name for name in names if name.startswith("onnxruntime")] == expected


def test_the_gpu_runtime_is_the_release_that_the_image_has_for_the_cpu():
    assert bootstrap.GPU_RUNTIME.replace("-gpu", "") in (pins.HERE / "training-image.txt").read_text()


def test_only_what_is_absent_is_installed_with_what_that_needs():
    assert bootstrap.missing(REQUIREMENTS, "split") == ["absent-a==1.0", "absent-c==3.0"]
    assert bootstrap.missing(REQUIREMENTS, "evaluate") == []


def test_the_bootstrap_needs_only_the_standard_library():
    assert {module.split(".")[0] for module in pins.imports(bundles.bootstrap())} <= sys.stdlib_module_names


@pytest.fixture
def start(tmp_path):
    """Starts a job that needs one package, with only this test's folder to install from."""
    code = {
        "requirements.txt": b"absent-a==1.0  # for job\nabsent-b==2.0  # for another\n",
        "job.py": b"import absent_a\ndef main(): print(absent_a.WORD)",
    }
    (tmp_path / "code.tar.gz").write_bytes(as_tar_gz(code))
    (tmp_path / "bootstrap.py").write_bytes(bundles.bootstrap())
    variables = {
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": str(tmp_path),
        "NESTLING_EXIT_MESSAGE": str(tmp_path / "message"),
    }
    command = [sys.executable, tmp_path / "bootstrap.py", "job"]
    return lambda: subprocess.run(command, env=variables, capture_output=True, text=True, check=False)


def test_a_job_installs_its_own_packages_from_staged_wheels(start, tmp_path):
    with zipfile.ZipFile(tmp_path / "absent_a-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("absent_a.py", "from regex import WORD")
        wheel.writestr("regex.py", "WORD = 'installed'")  # It must come before the environment's own.
        info = "absent_a-1.0.dist-info"
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: absent-a\nVersion: 1.0\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")
    assert start().stdout.splitlines() == ["Installing absent-a==1.0", "installed"]


def test_a_job_that_cannot_install_says_how_to_stage_wheels(start, tmp_path):
    assert start().returncode == 1
    assert "Could not install absent-a==1.0" in (tmp_path / "message").read_text()
