"""The released nestlings, taken from git, and what each says of a home that it has been used in."""

import io
import os
import subprocess
import sys
import tarfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tests.e2e.laptop import Laptop
from tests.upgrade import homes, planted
from tests.upgrade.homes import PROJECT

ROOT = Path(__file__).parents[2]
RUN_ROUTES = ("report", "training", "problems", "images")


@dataclass(frozen=True)
class Release:
    commit: str
    frozen: str
    """The folder beside this file that holds its documents."""
    networks: Mapping
    """The networks to plant, by the keys that this release gave ResNet-18."""
    use: Callable
    interrupt: Callable | None = None
    commands: Mapping[str, str] = field(default_factory=dict)
    """The commands that only read, beyond those that every release has, by name."""
    lists: tuple[str, ...] = ()
    """The same for a project's routes."""


FIRST = Release(
    commit="f19e972",
    frozen="format1",
    networks={"resnet18-b38c670643": planted.pooling_network()},
    use=homes.train_and_decide,
)
SECOND = Release(
    commit="0391d0b",
    frozen="format2",
    networks={
        "resnet18-439bb69e42": planted.convolutional_network(224),
        # The smaller size must lose, so that a run that prefers speed has its plan rewritten.
        "resnet18-3cce896d05": planted.convolutional_network(112, colour_blind=True),
    },
    use=homes.watch_and_relabel,
    interrupt=homes.interrupt_shared_jobs,
    commands={
        "tradeoff": f"tradeoff 2 --project {PROJECT}",
        "versions of tags": "versions --project tags",
        "predict tags": "predict new --project tags",
    },
    lists=("checks", "suggestions"),
)
RELEASES = {release.commit: release for release in (FIRST, SECOND)}


def check_out(release, folder):
    archive = subprocess.run(["git", "archive", release.commit], cwd=ROOT, capture_output=True)
    assert archive.returncode == 0, f"This needs a clone whose history has {release.commit}: {archive.stderr}"
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder


def python(checkout):
    """This interpreter, with that checkout's nestling in place of the installed one."""
    return ("env", f"PYTHONPATH={checkout / 'src'}{os.pathsep}{checkout}", sys.executable, "-P")


def laptop_of(checkout, home):
    return Laptop(home, (*python(checkout), "-m", "nestling.cli"))


def reading_commands(release, runs):
    """The arguments of each command that only reads, by name."""
    own = {name: name for name in ("runs", "versions", "releases", "settings show")}
    own["predict"] = "predict new"
    commands = {name: f"{command} --project {PROJECT}" for name, command in own.items()}
    commands |= {f"show {name}": f"show {run}" for name, run in runs.items()}
    return {name: command.split() for name, command in {**commands, **release.commands}.items()}


def command_says(laptop, arguments, folder):
    """What a command prints, without the ids that are new in each of the endpoint's answers."""
    said = laptop(*arguments, cwd=folder)
    for prediction in said["predictions"] if arguments[0] == "predict" else ():
        prediction.pop("id", None)
    return said


def commands_say(release, laptop, runs, folder):
    return {
        name: command_says(laptop, each, folder) for name, each in reading_commands(release, runs).items()
    }


def api_says(release, laptop, runs):
    """What each route that only reads answers, by its path."""
    api, said = homes.api_of(laptop), {}

    def get(path):
        said[path] = api.get(*path[1:].split("/"))
        return said[path]

    for project in sorted({get(f"/runs/{run}")["project"] for run in runs.values()}):
        root = f"/projects/{project}"
        get(root)
        names = ("runs", "versions", "releases", "decisions", *release.lists)
        lists = {name: get(f"{root}/{name}")["items"] for name in names}
        for version in (f"{root}/versions/{each['version']}" for each in lists["versions"]):
            for evaluation in get(version).get("evaluations", []):
                get(f"{version}/evaluations/{evaluation['id']}")
        for check in lists.get("checks", []):
            get(f"{root}/checks/{check['id']}/images")
        for suggestions in lists.get("suggestions", []):
            get(f"{root}/suggestions/{suggestions['id']}")
    for run in runs.values():
        for route in RUN_ROUTES:
            get(f"/runs/{run}/{route}")
    return said


# CHANGELOG.md tells users of this one.
RENAMED = {"max_drift": "max_probability_change", "release.max_drift": "release.max_probability_change"}
# A run lists the settings that differ from today's defaults, and CHANGELOG.md tells of new ones for these.
NEW_DEFAULTS = {"release.max_drift", "release.max_probability_change", "release.min_agreement"}
_OLD_AND_NEW_DEFAULTS = ((0.97, 1), (0.05, 0.001))
# These served only the job that Process and Split once shared, and no output ever had them.
RETIRED = {"can_share_job", "earlier_seconds"}
# This told the console which settings to list only once, and the API's page never showed it.
RETIRED |= {"renamed_settings"}


def _goes_on(before, after):
    """A gate's check is worded afresh when it is shown, and may have gained a sentence of advice."""
    return isinstance(before, str) and before.endswith(".") and str(after).startswith(f"{before} ")


def _has_other_advice(before, after):
    """The advice that follows a warning of a small test is worded afresh too. CHANGELOG.md tells of it."""
    return isinstance(before, str) and before.partition(". ")[0] == str(after).partition(". ")[0]


def _is_intended(before, after, where):
    if where.endswith(".doubt"):
        return _has_other_advice(before, after)
    if where.endswith(".words"):
        return _goes_on(before, after)
    return "settings show.release." in where and (before, after) in _OLD_AND_NEW_DEFAULTS


def _is_added_step(item):
    return isinstance(item, dict) and item.get("name") in ("select", "reprocess") and not item["jobs"]


def differences(before, after, where=""):
    """Where `after` has lost or changed something that `before` said. It may say more."""
    if where.endswith(".steps"):
        before, after = ([step for step in steps if not _is_added_step(step)] for steps in (before, after))
    if where.endswith(".changed_settings"):
        before, after = ([key for key in keys if key not in NEW_DEFAULTS] for keys in (before, after))
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before.keys() - RETIRED:
            name = RENAMED.get(key, key) if key not in after else key
            yield from differences(before[key], after.get(name, "(absent)"), f"{where}.{name}")
    elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        for position, pair in enumerate(zip(before, after, strict=True)):
            yield from differences(*pair, f"{where}[{position}]")
    elif before != after and not _is_intended(before, after, where):
        yield f"{where} was {before!r:.300}, and is {after!r:.300}"
