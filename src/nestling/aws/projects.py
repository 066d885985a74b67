"""What the bucket keeps for each project: its settings and its history."""

from collections.abc import Callable
from functools import reduce

import tomli_w

from nestling.aws.bucket import Bucket
from nestling.aws.notifier import Notifier
from nestling.core.errors import NotFoundError
from nestling.core.history import History
from nestling.core.settings import Layer, Settings, flatten, parse_toml, resolve
from nestling.core.settings.permissions import overlay
from nestling.core.settings.schema import require_unlocked
from nestling.core.storage import layout, names
from nestling.core.storage.layout import ProjectKeys
from nestling.core.storage.names import MANIFESTS
from nestling.core.tasks import DEFAULT_TASK, TaskName
from nestling.core.tasks.project import NormalClass, ProjectTask


class Projects:
    def __init__(self, bucket: Bucket, notifier: Notifier | None = None) -> None:
        self._bucket, self._notifier = bucket, notifier

    def names(self) -> list[str]:
        prefixes = (MANIFESTS, layout.PROJECTS, layout.RUNS)
        folders = {folder for prefix in prefixes for folder in self._bucket.folders(prefix)}
        return sorted(filter(names.PROJECT.fullmatch, folders))

    def require(self, project: str) -> str:
        known = self.names()
        if names.check_project(project) not in known:
            others = f"The projects are: {', '.join(known)}." if known else "`nestling run` starts one."
            raise NotFoundError(f"There is no project {project!r}. {others}")
        return project

    def settings(self, project: str, *overrides: Layer) -> Settings:
        key = ProjectKeys(project).settings
        stored = parse_toml(self._bucket.get(key) or b"", self._bucket.uri(key))
        resolve(stored, where=self._bucket.uri(key))
        return resolve(reduce(overlay, overrides, stored))

    def run_settings(self, project: str, overrides: Layer) -> Settings:
        """As `settings`, but overrides of what the project has locked are refused."""
        own, asked = self.settings(project), self.settings(project, overrides)
        require_unlocked(project, flatten(own.model_dump()), flatten(asked.model_dump()))
        return asked

    def change_settings(self, project: str, changes: Layer, *, replace: bool = False) -> Settings:
        """Store only what was set, so that the rest follows the defaults."""
        key = ProjectKeys(project).settings

        def apply(old: bytes | None) -> bytes:
            stored = {} if replace else parse_toml(old or b"", self._bucket.uri(key))
            layer = overlay(stored, changes)
            return tomli_w.dumps({"format": resolve(layer).format} | layer).encode()

        self._bucket.swap(key, apply)
        return self.settings(project)

    def task(self, project: str) -> TaskName | None:
        """None until a run has fixed it."""
        fixed = self._fixed_task(project)
        return fixed.task if fixed else None

    def normal(self, project: str, implied: str | None = None) -> NormalClass | None:
        """The first run's class of good parts or, before any run, the class that a source implies."""
        if fixed := self._fixed_task(project):
            return fixed.normal
        return NormalClass(name=implied, inferred=True) if implied else None

    def fix_task(self, project: str, proposed: ProjectTask) -> ProjectTask:
        """The first proposal stands, and is returned."""
        if not self._fixed_task(project):
            document = proposed.model_dump_json().encode()
            self._bucket.swap(ProjectKeys(project).task, lambda old: old or document)
        return self._fixed_task(project) or proposed

    def _fixed_task(self, project: str) -> ProjectTask | None:
        keys = ProjectKeys(project)
        # In this order, since a run writes the task before the ledger. Older releases wrote only the ledger.
        older = ProjectTask(task=DEFAULT_TASK) if self._bucket.head(keys.ledger) else None
        return self._bucket.find(keys.task, ProjectTask) or older

    def history(self, project: str) -> History:
        key = ProjectKeys(project).history
        return self._bucket.find(key, History, lambda: self._salvage(project)[0]) or History()

    def update_history(self, project: str, change: Callable[[History], object]) -> History:
        key, remedy = ProjectKeys(project).history, ""

        def salvage() -> History | None:
            nonlocal remedy
            history, remedy = self._salvage(project)
            return history

        def notify(_: History) -> None:
            if self._notifier:
                message = f"{self._bucket.uri(key)} was missing or damaged. {remedy}"
                self._notifier.notify(project, "restoring", message)

        return self._bucket.update(key, History, change, History, salvage, notify)

    def last_release(self, project: str) -> int:
        """The highest number that has files, which a new release must not write over."""
        folders = self._bucket.folders(ProjectKeys(project).releases)
        return max((int(folder) for folder in folders if folder.isdecimal()), default=0)

    def _salvage(self, project: str) -> tuple[History | None, str]:
        key = ProjectKeys(project).history
        if history := self._bucket.last_sound(key, History):
            return history, "It has been restored from the bucket's last sound version of it."
        if self.last_release(project) or self._bucket.head(key):
            return History(), (
                "The bucket has no sound version of it, so it starts again from the registry. The version "
                f"approved last is released again. Check that with `nestling versions --project {project}`."
            )
        return None, ""
