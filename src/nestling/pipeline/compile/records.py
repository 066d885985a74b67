"""What each attached model has started, written down first so that `destroy` can always find it."""

import re
from collections.abc import Callable

from pydantic import Field

from nestling.core.errors import InputError
from nestling.core.runs.steps import JobRef
from nestling.core.storage.documents import Document
from nestling.pipeline.services import Services

PREFIX = "compiled/"


class Attachment(Document):
    attempts: int = 0
    jobs: list[JobRef] = Field(default_factory=list)
    configs: list[str] = Field(default_factory=list)


def owner_for(name: str) -> str:
    """It stands where a project's name would, so the same calls reach its endpoint."""
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,13}[a-z0-9])?", name):
        raise InputError(
            f"--name cannot be {name!r}. Use up to 15 lower-case letters, digits and inner hyphens."
        )
    return f"attached-{name}"


def owners(services: Services) -> list[str]:
    return services.bucket.folders(PREFIX)


def read(services: Services, owner: str) -> Attachment:
    return services.bucket.find(_key(owner), Attachment) or Attachment()


def update(services: Services, owner: str, change: Callable[[Attachment], object]) -> Attachment:
    return services.bucket.update(_key(owner), Attachment, change, absent=Attachment)


def _key(owner: str) -> str:
    return f"{PREFIX}{owner}/attachment.json"
