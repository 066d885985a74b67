"""Where a project's traffic and its suggestions lie in the bucket."""

import re
from datetime import timedelta

from nestling.core.errors import InputError
from nestling.core.storage.layout import ProjectKeys

ID_LENGTH = 8
KEPT_FOR = timedelta(days=30)
_KEPT = re.compile(r"/captured-[0-9a-f]{16}\.\w+$")


def traffic(project: str) -> str:
    """Everything here holds callers' images or follows from them, so it expires, and goes with `destroy`."""
    return f"traffic/{project}/"


def captures(project: str) -> str:
    return f"{traffic(project)}captures/"


def watch_state(project: str) -> str:
    return f"{traffic(project)}watch.json"


def unlabelled_pixels(project: str, run: str) -> str:
    """The unlabelled images of a run's student, which are kept only until it is trained."""
    return f"{traffic(project)}students/{run}/output/pictures.tar"


def suggestions(project: str) -> str:
    return f"suggestions/{project}/"


def given(project: str) -> str:
    return f"{suggestions(project)}labels.json"


def kept_capture(project: str, sha256: str, suffix: str) -> str:
    """A captured image that was suggested. Manifests name it, so it does not expire.

    It lies where an upload of a file of that name would put it.
    """
    return f"{ProjectKeys(project).images}{sha256[:16]}/captured-{sha256[:16]}.{suffix}"


def is_kept(uri: str) -> bool:
    return bool(_KEPT.search(uri))


class CheckKeys:
    def __init__(self, project: str, id: str) -> None:
        self.id, prefix = id, f"{traffic(project)}checks/{_checked(id)}/"
        self.spec = f"{prefix}order.json"
        self.frames = f"{prefix}frames.jsonl.gz"
        self.uploads = f"{prefix}frames/"
        self.images = f"{prefix}output/images.jsonl.gz"
        self.examples = f"{prefix}output/examples.jpg"
        self.result = f"{prefix}output/result.json"


class SuggestionKeys:
    def __init__(self, project: str, id: str) -> None:
        self.id, prefix = id, f"{suggestions(project)}{_checked(id)}/"
        self.spec = f"{prefix}order.json"
        self.rows = f"{prefix}rows.jsonl.gz"
        self.pictures = f"{prefix}output/pictures.tar"
        self.result = f"{prefix}output/result.json"


def _checked(id: str) -> str:
    if not re.fullmatch(rf"[0-9a-f]{{{ID_LENGTH}}}", id):
        raise InputError(f"{id!r} is not an id. Ids look like 3f9a12c4.")
    return id
