"""A project's own settings, which a bare S3 upload uses too."""

from nestling.client.arguments import Overrides, read_settings
from nestling.client.link import Link, explained
from nestling.core.errors import InputError
from nestling.core.settings import Settings, resolve
from nestling.pipeline.dataset import submit
from nestling.pipeline.train.settings_checks import check_settings


class ProjectSettings:
    def __init__(self, link: Link, project: str) -> None:
        self._link, self._project = link, project

    @explained
    def show(self) -> Settings:
        """Every setting, defaults included."""
        return self._link.open().projects.settings(self._project)

    @explained
    def set(self, settings: Overrides = None, *, reset: bool = False) -> Settings:
        """Change settings for the runs that start from now on. `reset` returns the rest to their defaults."""
        changes = read_settings(settings)
        if not (changes or reset):
            raise InputError("Say what to change, such as gate.min_accuracy=0.9, or give --settings FILE.")
        services = self._link.open()
        projects = services.projects
        check_settings(services, resolve(changes) if reset else projects.settings(self._project, changes))
        changes = submit.upload_local_files(services.bucket, changes)
        return projects.change_settings(self._project, changes, replace=reset)
