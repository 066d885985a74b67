"""Which objects are manifests, and which run each one starts."""

import re
from datetime import datetime
from pathlib import PurePosixPath

from pydantic import BaseModel

from nestling.core import names
from nestling.core.layout import MANIFESTS, S3Uri

# Repeated from the label reader, which the trigger function is too short-lived to import.
MANIFEST_SUFFIXES = (".manifest", ".jsonl", ".json", ".csv", ".tsv", ".lst")
# The S3 metadata by which one upload changes its own run.
OVERRIDES_METADATA = "nestling-overrides"
FORCE_METADATA = "nestling-force"

# A labelling job writes these under <its output path>/<job name>/ while it works.
_GROUND_TRUTH_WORK = re.compile(
    r"(^|/)manifests/intermediate/|^.+/(annotations|annotation-tool|activelearning|inference|training)/"
)


def manifest_project(key: str) -> str | None:
    """The project that this object starts a run for, or None if it is no manifest."""
    folder, slash, name = key.removeprefix(MANIFESTS).partition("/")
    path = PurePosixPath(name if slash else folder)
    if not key.startswith(MANIFESTS) or key.endswith("/") or path.name.startswith("."):
        return None
    if path.suffix.lower() not in MANIFEST_SUFFIXES or _GROUND_TRUTH_WORK.search(name):
        return None
    return names.check_project(folder if slash else "")


class Upload(BaseModel):
    """One version of one manifest."""

    project: str
    bucket: str
    key: str
    version_id: str
    time: datetime

    @property
    def run_id(self) -> str:
        return names.run_id(self.project, self.bucket, self.key, self.version_id)

    @property
    def name(self) -> str:
        return self.key.split("/", 2)[2]

    @property
    def uri(self) -> str:
        return str(S3Uri(self.bucket, self.key))
