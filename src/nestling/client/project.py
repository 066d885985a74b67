"""A project: its runs, its settings, and the methods that it inherits."""

import os
from pathlib import Path

from nestling.client.arguments import Overrides, PathLike, read_settings, with_mlflow_variables
from nestling.client.cleanup import CleanupMethods
from nestling.client.dataset import DatasetMethods
from nestling.client.doctor import DoctorMethods
from nestling.client.erasing import ErasingMethods
from nestling.client.evaluations import EvaluationMethods
from nestling.client.export import ExportMethods
from nestling.client.following import await_run
from nestling.client.labelling import LabellingMethods
from nestling.client.pages import MlflowMethods
from nestling.client.predictions import PredictionMethods
from nestling.client.promotion import PromotionMethods
from nestling.client.resplit import ResplitMethods
from nestling.client.runs import RunMethods, conclude
from nestling.client.session import ProjectClient, translate_errors
from nestling.client.sources import SourceMethods, read_and_report
from nestling.client.versions import VersionMethods
from nestling.core.errors import InputError
from nestling.core.labels.good_parts import implied_normal
from nestling.core.settings import Settings, resolve
from nestling.core.tasks.project import labels_for, require_task
from nestling.pipeline.dataset import manifests, submit
from nestling.pipeline.dataset.overrides import as_callers
from nestling.pipeline.review.views import Run
from nestling.pipeline.train.settings_checks import check_settings


class ProjectSettings(ProjectClient):
    """A project's own settings, which a bare S3 upload uses too."""

    @translate_errors
    def show(self) -> Settings:
        """Every setting, defaults included."""
        projects = self._session.open().projects
        return projects.settings(projects.require(self.name))

    @translate_errors
    def set(self, settings: Overrides = None, *, reset: bool = False) -> Settings:
        """Change settings for the runs that start from now on. `reset` returns the rest to their defaults."""
        changes = read_settings(settings)
        if not (changes or reset):
            raise InputError("Say what to change, such as gate.min_accuracy=0.9, or give --settings FILE.")
        services = self._session.open()
        projects = services.projects
        check_settings(services, resolve(changes) if reset else projects.settings(self.name, changes))
        changes = submit.upload_local_files(services.bucket, self.name, changes)
        return projects.change_settings(self.name, changes, replace=reset)


class Project(
    SourceMethods,
    DatasetMethods,
    RunMethods,
    VersionMethods,
    EvaluationMethods,
    ExportMethods,
    PromotionMethods,
    PredictionMethods,
    LabellingMethods,
    MlflowMethods,
    CleanupMethods,
    ErasingMethods,
    ResplitMethods,
    DoctorMethods,
):
    """One classifier. It comes to exist with its first run or its first setting."""

    def __repr__(self) -> str:
        return f"Project({self.name!r})"

    @property
    def settings(self) -> ProjectSettings:
        return ProjectSettings(self._session, self.name)

    @translate_errors
    def run(
        self,
        source: PathLike | None = None,
        settings: Overrides = None,
        *,
        force: bool = False,
        wait: bool = True,
    ) -> Run:
        """Upload a source, and follow the run that it starts. The settings apply to this run alone.

        With no source, it trains on the dataset as it stands.
        A run that is declined or fails is returned too: see its `status`, or call `raise_for_status()`.
        """
        overrides = with_mlflow_variables(read_settings(settings))
        services = self._session.open()
        resolved = services.projects.run_settings(self.name, overrides)
        check_settings(services, resolved)
        overrides = as_callers(services.bucket, self.name, overrides)
        if source is None:
            if next(manifests.uploads(services, self.name), None) is None:
                raise InputError(f"{self.name} has no dataset yet. Give `nestling run` a source.")
            overrides = submit.upload_local_files(services.bucket, self.name, overrides)
            upload = submit.upload_rerun(services.bucket, self.name, overrides, force=force)
            return conclude(services, await_run(services, upload), wait, self._session.progress)
        source = os.fspath(source)
        task, name = services.projects.task(self.name), Path(source).absolute().name
        with read_and_report(self._session, source, labels_for(task, resolved.labels)) as reading:
            require_task(self.name, task, name, reading.task)
            overrides = submit.upload_local_files(services.bucket, self.name, overrides)
            with self._session.progress.counting("Uploading", len(reading.examples)) as count:
                examples = submit.upload_images(services.bucket, self.name, reading.examples, count)
        upload = submit.upload_manifest(
            services.bucket,
            self.name,
            name,
            examples,
            overrides,
            force=force,
            report=reading.report(name),
            normal=implied_normal(reading),
        )
        return conclude(services, await_run(services, upload), wait, self._session.progress)
