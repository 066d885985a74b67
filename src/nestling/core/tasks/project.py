"""A project has one task for life, so that its versions compare and its callers get one kind of answer."""

from nestling.core.errors import InputError
from nestling.core.settings.schema import Labels
from nestling.core.storage.documents import Document
from nestling.core.tasks import TaskName


class ProjectTask(Document):
    """`task.json`. `run` fixed it, unless the project is older than this document."""

    task: TaskName
    run: str | None = None


def labels_for(task: TaskName | None, labels: Labels) -> Labels:
    """How to read a project's labels. A few more tagged images may well have one tag each.

    The reverse is not assumed, since reading tags as classes would leave out every image with several.
    """
    as_tags = task == "multi-label" and labels.task == "auto"
    return labels.model_copy(update={"task": task}) if as_tags else labels


def require_task(project: str, task: TaskName | None, source: str, found: TaskName) -> None:
    if task in (None, found):
        return
    advice = (
        "set labels.task to single-label to leave out the images with several"
        if found == "multi-label"
        else "unset labels.task"
    )
    raise InputError(
        f"{source} is {found}, and the first run of project {project} fixed its task as {task}. "
        f"Use a new project, or {advice}."
    )


def announcement(project: str, task: TaskName) -> str:
    meaning = "any number of tags" if task == "multi-label" else "one class"
    return f"This run fixed the task of project {project} as {task}: an image has {meaning}."
