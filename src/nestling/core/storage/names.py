"""Names of projects, runs, manifests and SageMaker resources.

The trigger function imports this, so it uses the standard library alone.
"""

import re
from pathlib import PurePosixPath

from nestling.core.errors import InputError
from nestling.core.storage.archives import digest

PROJECT = re.compile(r"[a-z][a-z0-9-]{0,23}")
# Roles reach only names that start with the stack's, and a tuning job's name has just 32 characters.
STACK = re.compile(r"[a-z][a-z0-9-]{0,19}")
_RUN = re.compile(rf"({PROJECT.pattern})-[0-9a-f]{{10}}")
_HASH_LENGTH = 10


def check_project(project: str) -> str:
    if not PROJECT.fullmatch(project):
        raise InputError(
            f"{project!r} cannot be a project's name. Use up to 24 lower-case letters, digits and hyphens, "
            "starting with a letter."
        )
    return project


def check_stack(stack: str) -> str:
    if not STACK.fullmatch(stack):
        raise InputError(
            f"{stack!r} cannot be a nestling stack's name. Deploy under a name of up to 20 lower-case "
            "letters, digits and hyphens, starting with a letter."
        )
    return stack


def run_id(project: str, bucket: str, key: str, version_id: str) -> str:
    """One upload has one id, however often its event arrives."""
    return f"{project}-{digest(bucket, key, version_id)[:_HASH_LENGTH]}"


def is_run(name: str, project: str) -> bool:
    match = _RUN.fullmatch(name)
    return bool(match and match[1] == project)


def project_of(run: str) -> str:
    match = _RUN.fullmatch(run)
    if not match:
        raise InputError(f"{run!r} is not a run's id. Ids look like birds-3f9a12c4d5: see `nestling runs`.")
    return match[1]


def execution(owner: str, number: int) -> str:
    return f"{owner}-{number}"


def resource_name(stack: str, *parts: str | int, limit: int = 63) -> str:
    """A SageMaker name that starts with the stack's. One that would be refused ends in a hash instead."""
    name = "-".join(map(str, (stack, *parts)))
    if len(name) <= limit and not name.endswith("-"):
        return name
    return f"{name[: limit - _HASH_LENGTH - 1]}-{digest(name)[:_HASH_LENGTH]}"


MANIFESTS = "manifests/"
# The label reader's own, which a test holds them to, less Parquet, whose library is too large for Lambda.
MANIFEST_SUFFIXES = (
    *(".manifest", ".jsonl", ".json", ".labels", ".csv", ".tsv", ".lst", ".txt", ".xml"),
    *(".xlsx", ".xlsm", ".xls", ".ods"),
)
# Text that comes with a dataset and lists no images.
_NOTES = re.compile(r"(readme|licen[cs]e|citation|notes?|class(es|.?names)|synsets?)\b.*\.txt", re.IGNORECASE)
# A labelling job writes these under <its output path>/<job name>/ while it works.
_GROUND_TRUTH_WORK = re.compile(
    r"(^|/)(manifests/intermediate|annotations/(worker-response|consolidated-annotation|intermediate))/"
    r"|/annotation-tool/|/(activelearning|inference|training)/\d{1,2}/"
)


def manifest_project(key: str) -> str | None:
    """The project that this object starts a run for, or None if it is no manifest."""
    folder, slash, name = key.removeprefix(MANIFESTS).partition("/")
    path = PurePosixPath(name if slash else folder)
    if not key.startswith(MANIFESTS) or key.endswith("/") or path.name.startswith("."):
        return None
    if path.suffix.lower() not in MANIFEST_SUFFIXES or _GROUND_TRUTH_WORK.search(name):
        return None
    if _NOTES.fullmatch(path.name):
        return None
    return check_project(folder if slash else "")
