"""The first released nestling, taken from git, and a home that it has been used in."""

import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path

from nestling.console.api import Api
from tests.e2e.laptop import Laptop

COMMIT = "f19e972"
ROOT = Path(__file__).parents[2]
PROJECT = "old"
RUN_ROUTES = ("", "report", "training", "problems", "images")


def check_out(folder):
    archive = subprocess.run(["git", "archive", COMMIT], cwd=ROOT, capture_output=True)
    assert archive.returncode == 0, f"This needs a clone whose history has {COMMIT}: {archive.stderr}"
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder


def python(checkout):
    """This interpreter, with that checkout's nestling in place of the installed one."""
    return ("env", f"PYTHONPATH={checkout / 'src'}{os.pathsep}{checkout}", sys.executable, "-P")


def laptop_of(checkout, home):
    return Laptop(home, (*python(checkout), "-m", "nestling.cli"))


def use(laptop, write_images, classes, folder):
    """Leave a live, a rejected and a pending version, a declined and a reused run, and a batch.

    Returns each run's id, by what became of it. `write_images` is called as `write_shapes` is.
    """

    def nestling(*arguments, **options):
        return laptop(*arguments, "--project", PROJECT, **options)

    def run(images, *settings, status=0):
        return nestling("run", images, *(f"--set={each}" for each in settings), status=status)["id"]

    nestling("settings", "set", "model.backbone=resnet18", "release.max_drift=0.04", "tracking.enabled=false")
    first, more = write_images(folder / "first", range(20)), write_images(folder / "more", range(24))
    (more / classes[0] / "broken.png").write_bytes(b"not an image")
    runs = {"live": run(first, "tracking.enabled=true", "release.max_drift=0.03")}
    nestling("approve", 1, "--comment", "The first.")
    runs["rejected"] = run(more)
    nestling("reject", 2, "--comment", "No better.")
    runs["tuned"] = run(more, "tuning.trials=2")
    fewer = write_images(folder / "fewer", range(24), classes[:2])
    runs["declined"], runs["reused"] = run(fewer, status=1), run(fewer, status=1)
    nestling("label", write_images(folder / "new", [100, 101]), "-o", folder / "labelled")
    laptop.idle()
    return runs


def commands_say(laptop, runs, folder):
    """What each command that only reads prints."""
    own = ["runs", "versions", "releases", "settings show"]
    said = {command: laptop(*command.split(), "--project", PROJECT) for command in own}
    said["predict"] = laptop("predict", "new", "--project", PROJECT, cwd=folder)
    for name, run in runs.items():
        said[f"show {name}"] = laptop("show", run)
    return said


def api_says(laptop, runs):
    """What each route that only reads answers, by its path."""
    (described,) = laptop.clients["cloudformation"].describe_stacks(StackName="nestling")["Stacks"]
    url = next(each["OutputValue"] for each in described["Outputs"] if each["OutputKey"] == "ApiUrl")
    name = url.removeprefix("https://").removeprefix("http://").partition(".")[0]
    api = Api(f"{laptop.env['AWS_ENDPOINT_URL']}/_aws/execute-api/{name}/v1", laptop.clients.session)
    lists = ("", "runs", "versions", "versions/1", "versions/2", "versions/3", "releases", "decisions")
    paths = [f"projects/{PROJECT}/{each}" for each in lists]
    paths += [f"runs/{run}/{route}" for run in runs.values() for route in RUN_ROUTES]
    return {f"/{path.rstrip('/')}": api.get(*path.rstrip("/").split("/")) for path in paths}


def _goes_on(before, after):
    """A gate's check is worded afresh when it is shown, and may have gained a sentence of advice."""
    return isinstance(before, str) and before.endswith(".") and str(after).startswith(f"{before} ")


def differences(before, after, where=""):
    """Where `after` has lost or changed something that `before` said. It may say more."""
    if isinstance(before, dict) and isinstance(after, dict):
        for key, value in before.items():
            yield from differences(value, after.get(key, "(absent)"), f"{where}.{key}")
    elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        for position, pair in enumerate(zip(before, after, strict=True)):
            yield from differences(*pair, f"{where}[{position}]")
    elif before != after and not (where.endswith(".words") and _goes_on(before, after)):
        yield f"{where} was {before!r:.300}, and is {after!r:.300}"
