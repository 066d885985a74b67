"""Works out both requirements files from what each job imports, what its image has, and uv.lock.

`python -m tests.containers.pins` writes them, and a test fails while they are out of date.
"""

import ast
import sys
import tomllib
from collections import defaultdict
from functools import cache
from importlib.metadata import packages_distributions
from importlib.util import resolve_name
from pathlib import Path

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from nestling import bundles
from nestling.core.tasks import TASK_NAMES

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
JOBS, SERVING = ROOT / "training/requirements.txt", ROOT / "src/nestling/serving/requirements.txt"
IMAGE_PLATFORM = {
    "sys_platform": "linux",
    "platform_system": "Linux",
    "platform_machine": "x86_64",
    "python_version": "3.12",
    "python_full_version": "3.12.0",
}
# Verify adds DLR to the artifact that needs it.
NOT_INSTALLED = {"dlr"}
# Later releases need a newer protobuf than the serving image's own server can run with.
HELD_FOR_SERVING = {"onnxruntime": "1.26.0"}
_HEADER = """\
# What {} may lack. `python -m tests.containers.pins` writes this file from uv.lock.
# Each line names the jobs, or the packages, that need it.
"""


def imports(source, package=""):
    """Also names that may be modules, and imports inside functions, but none that only types need."""
    waiting = [ast.parse(source)]
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).startswith("ByTask"):
            yield from (ast.literal_eval(node.args[0]).format(name.replace("-", "_")) for name in TASK_NAMES)
        elif isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
            waiting += node.orelse
        else:
            waiting += ast.iter_child_nodes(node)


def imported_by(roots, files):
    """The distributions that these modules of a bundle reach."""
    paths = {
        name.removesuffix(".py").removesuffix("/__init__").replace("/", "."): name
        for name in files
        if name.endswith(".py")
    }
    reached, waiting = set(), list(roots)
    while waiting:
        if (module := waiting.pop()) and module not in reached:
            reached.add(module)
            waiting.append(module.rpartition(".")[0])
            if path := paths.get(module):
                waiting += imports(files[path], path.rpartition("/")[0].replace("/", "."))
    outside = {name for name in reached - paths.keys() if "." not in name}
    outside -= sys.stdlib_module_names | NOT_INSTALLED
    owners = (canonicalize_name(_owners()[name][0]) for name in outside)
    return {"tensorflow-cpu" if name == "tensorflow" else name for name in owners}


@cache
def _owners():
    # Several packages share the name google, and only protobuf's part of it is ever imported.
    return packages_distributions() | {"google": ["protobuf"]}


@cache
def locked():
    """By name, each package as the images' Python would get it."""
    packages = tomllib.loads((ROOT / "uv.lock").read_text())["package"]
    return {
        package["name"]: package
        for package in packages
        if any(map(_applies, package.get("resolution-markers", [None])))
    }


def _applies(marker):
    return marker is None or Marker(marker).evaluate(IMAGE_PLATFORM)


def with_dependencies(names):
    reached, waiting = set(), list(names)
    while waiting:
        if (name := waiting.pop()) not in reached:
            reached.add(name)
            needs = locked().get(name, {}).get("dependencies", [])
            waiting += (need["name"] for need in needs if _applies(need.get("marker")))
    return reached


def in_image(listing):
    """What the image is sure to have. AWS rebuilds it under the same tag."""
    lines = (line for line in (HERE / listing).read_text().splitlines() if "by chance" not in line)
    names = (line.partition("#")[0].strip() for line in lines)
    return with_dependencies(Requirement(name).name for name in names if name)


def _lines(jobs, files, image, held):
    direct, indirect = defaultdict(set), defaultdict(set)
    for job, roots in jobs.items():
        for name in imported_by(roots, files) - image:
            direct[name].add(job)
    for name in direct:
        for need in with_dependencies([name]) - image - {name}:
            indirect[need].add(name)
    for name in [*sorted(direct), *sorted(indirect.keys() - direct.keys())]:
        needers = [*sorted(direct.get(name, ())), *sorted(indirect.get(name, ()))]
        yield f"{name}=={held.get(name) or locked()[name]['version']}  # for {', '.join(needers)}\n"


def for_jobs(files=None):
    files = files or bundles.job_files()
    jobs = {
        Path(name).stem: [f"training.jobs.{Path(name).stem}"]
        for name, source in files.items()
        if name.startswith("training/jobs/") and b"\ndef main(" in source
    }
    jobs["train"] = ["training.train", "training.script"]
    lines = _lines(jobs, files, in_image("training-image.txt"), {})
    return _HEADER.format("SageMaker's TensorFlow image") + "".join(lines)


def for_serving():
    tasks = [f"training.serving.tasks.{name.replace('-', '_')}" for name in TASK_NAMES]
    jobs = {"verify": ["training.serving.verify", "training.serving.inference", *tasks]}
    lines = _lines(jobs, bundles.serving_files(), in_image("serving-image.txt"), HELD_FOR_SERVING)
    guard = "protobuf==3.20.2  # The image has it. This keeps pip from replacing it.\n"
    return _HEADER.format("SageMaker's scikit-learn image") + "".join(lines) + guard


if __name__ == "__main__":
    JOBS.write_text(for_jobs())
    SERVING.write_text(for_serving())
