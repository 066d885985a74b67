"""A project has one kind of label for life, so that its versions compare and its callers' answers fit."""

from typing import Annotated

from pydantic import BaseModel

from nestling.core.dataset.splits import UNLESS_NONE
from nestling.core.errors import InputError
from nestling.core.settings.schema import LabelSettings
from nestling.core.storage.documents import Document
from nestling.core.tasks import TaskName
from nestling.core.tasks.labels import LABEL_RULES


class NormalClass(BaseModel):
    """The class of good parts."""

    name: str
    inferred: bool = False
    """Whether a source's layout gave it, and no setting."""


class ProjectTask(Document):
    """`task.json`. `run` fixed it, unless the project is older than this document."""

    task: TaskName
    run: str | None = None
    normal: Annotated[NormalClass | None, UNLESS_NONE] = None
    """The first run's, which holds for later runs unless they set `labels.normal`."""


def labels_for(task: TaskName | None, labels: LabelSettings) -> LabelSettings:
    """The settings for reading a project's labels. `task` is None until its first run."""
    return LABEL_RULES[task].settings(labels) if task else labels


def require_task(project: str, task: TaskName | None, source: str, found: TaskName) -> None:
    """Raises InputError if a source's labels are of another task than the project's."""
    if task and LABEL_RULES[task].task != LABEL_RULES[found].task:
        raise InputError(
            f"{source} is {found}, and the first run of project {project} fixed its task as {task}. "
            f"Use a new project, or {LABEL_RULES[found].mismatch_advice}."
        )


def announcement(project: str, fixed: ProjectTask) -> str:
    if fixed.normal:
        return f"Project {project} will remember {fixed.normal.name!r} as its class of good parts."
    meaning = LABEL_RULES[fixed.task].meaning
    return f"This run fixed the task of project {project} as {fixed.task}: an image has {meaning}."
