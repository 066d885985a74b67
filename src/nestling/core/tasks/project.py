"""A project has one task for life, so that its versions compare and its callers get one kind of answer."""

from nestling.core.errors import InputError
from nestling.core.settings.schema import LabelSettings
from nestling.core.storage.documents import Document
from nestling.core.tasks import TaskName
from nestling.core.tasks.labels import LABEL_RULES


class ProjectTask(Document):
    """`task.json`. `run` fixed it, unless the project is older than this document."""

    task: TaskName
    run: str | None = None


def labels_for(task: TaskName | None, labels: LabelSettings) -> LabelSettings:
    """The settings for reading a project's labels. `task` is None until its first run."""
    return LABEL_RULES[task].settings(labels) if task else labels


def require_task(project: str, task: TaskName | None, source: str, found: TaskName) -> None:
    """Raises InputError if a source's labels are of another task than the project's."""
    if task not in (None, found):
        raise InputError(
            f"{source} is {found}, and the first run of project {project} fixed its task as {task}. "
            f"Use a new project, or {LABEL_RULES[found].mismatch_advice}."
        )


def announcement(project: str, task: TaskName) -> str:
    return (
        f"This run fixed the task of project {project} as {task}: an image has {LABEL_RULES[task].meaning}."
    )
