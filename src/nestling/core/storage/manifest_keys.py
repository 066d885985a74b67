"""Which objects are manifests. The trigger function imports this, so it needs the standard library alone."""

import re
from pathlib import PurePosixPath

from nestling.core.storage import names

MANIFESTS = "manifests/"
# The label reader's own, which a test holds them to.
MANIFEST_SUFFIXES = (".manifest", ".jsonl", ".json", ".csv", ".tsv", ".lst", ".txt", ".xml")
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
    return names.check_project(folder if slash else "")
