"""Names of projects, runs and the SageMaker resources made for them."""

import re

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
