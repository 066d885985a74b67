"""The methods of the commands that take --project."""

import os

from nestling.client import (
    batches,
    endpoint,
    evaluations,
    explanations,
    export,
    mlflow,
    policies,
    predictions,
    pruning,
    runs,
    suggestions,
    teardown,
    traffic,
    versions,
)
from nestling.client.arguments import Overrides, PathLike, empty_folder, version_number
from nestling.client.batches import Labelled
from nestling.client.commands import Commands
from nestling.client.endpoint import Endpoint
from nestling.client.explanations import Explanations
from nestling.client.export import Export
from nestling.client.link import Link, explained
from nestling.client.mlflow import MlflowPages
from nestling.client.policies import ModelName, TradeOff
from nestling.client.predictions import Images, Predictions
from nestling.client.pruning import Pruned
from nestling.client.settings import ProjectSettings
from nestling.client.suggestions import Suggestions
from nestling.client.teardown import Destroyed
from nestling.client.traffic import Traffic
from nestling.client.versions import Releases, Rollout
from nestling.core.results import ResultList
from nestling.core.storage.names import check_project
from nestling.pipeline.review.set_evaluations import SetEvaluation
from nestling.pipeline.review.views import Run, Version


class Project(Commands):
    """One classifier. It comes to exist with its first run or its first setting."""

    def __init__(self, link: Link, name: str) -> None:
        super().__init__(link)
        self.name = check_project(name)
        self.settings = ProjectSettings(link, name)

    def __repr__(self) -> str:
        return f"Project({self.name!r})"

    @explained
    def run(
        self, source: PathLike, settings: Overrides = None, *, force: bool = False, wait: bool = True
    ) -> Run:
        """Upload a source, and follow the run that it starts. The settings apply to this run alone.

        A run that is declined or fails is returned too: see its `status`, or call `raise_for_status()`.
        """
        return runs.start(self._link, self.name, os.fspath(source), settings, force, wait)

    @explained
    def runs(self, *, limit: int | None = None) -> ResultList[Run]:
        """Newest first."""
        return runs.runs(self._link, self.name, limit)

    @explained
    def versions(self) -> ResultList[Version]:
        """Oldest first."""
        return versions.versions(self._link, self.name)

    @explained
    def approve(self, version: int | None, *, comment: str = "", wait: bool = True) -> Rollout:
        """Approve a version, and follow its release. Approving an older one returns the endpoint to it."""
        return versions.decide(self._link, self.name, version_number(version), "approved", comment, wait)

    @explained
    def reject(self, version: int | None, *, comment: str = "", wait: bool = True) -> Rollout:
        """Reject a version. If it is live, the one before it returns."""
        return versions.decide(self._link, self.name, version_number(version), "rejected", comment, wait)

    @explained
    def releases(self) -> Releases:
        """The releases, and who decided what."""
        return versions.releases(self._link, self.name)

    @explained
    def evaluate(self, version: int | None, source: PathLike, settings: Overrides = None) -> SetEvaluation:
        """Score a version on a labelled set. It changes no split and starts no run."""
        number = version_number(version)
        return evaluations.evaluate(self._link, self.name, number, os.fspath(source), settings)

    @explained
    def evaluations(self, version: int | None) -> ResultList[SetEvaluation]:
        """Those that are kept with a version, newest first."""
        return evaluations.evaluations(self._link, self.name, version_number(version))

    @explained
    def tradeoff(
        self, version: ModelName, settings: Overrides = None, *, reset: bool = False, label: str | None = None
    ) -> TradeOff:
        """What a version's policy, with these changes, would do to its held-out answers, or a run's."""
        return policies.trade_off(self._link, self.name, version, settings, reset, label)

    @explained
    def policy(
        self, version: ModelName, settings: Overrides = None, *, reset: bool = False, wait: bool = True
    ) -> Run:
        """Follow a run that gives a version's model, or a run's, another policy. Nothing is trained."""
        return policies.policy(self._link, self.name, version, settings, reset, wait)

    @explained
    def export(self, version: int | None, output: PathLike, *, compiled: bool = False) -> Export:
        """Write a version to a new or empty folder, for `nestling.load` or for the script that is in it.

        `compiled` takes the model that its release compiled and verified, in place of the original.
        """
        return export.export(self._link, self.name, version_number(version), empty_folder(output), compiled)

    @explained
    def predict(self, images: Images) -> Predictions:
        """Ask the endpoint about image files, folders of them, or images' bytes."""
        return predictions.predict(self._link, self.name, images)

    @explained
    def explain(
        self, images: Images, output: PathLike, *, label: str | None = None, version: int | None = None
    ) -> Explanations:
        """Draw where the live version, or another, sees a class, and find the likest training images."""
        return explanations.explain(self._link, self.name, images, empty_folder(output), label, version)

    @explained
    def label(
        self, source: PathLike, output: PathLike, *, version: int | None = None, instances: int | None = None
    ) -> Labelled:
        """Label a folder or an S3 prefix with a batch job, by the live version unless one is named."""
        folder = empty_folder(output)
        return batches.label(self._link, self.name, os.fspath(source), folder, version, instances)

    @explained
    def watch(self) -> Traffic:
        """Check the traffic that has been captured since the last check for drift."""
        return traffic.watch(self._link, self.name)

    @explained
    def suggest(
        self,
        source: PathLike | None = None,
        *,
        output: PathLike,
        count: int = 100,
        instances: int | None = None,
    ) -> Suggestions:
        """Choose what to label next, from a folder or an S3 prefix, or else from the captures."""
        named = None if source is None else os.fspath(source)
        return suggestions.suggest(self._link, self.name, named, empty_folder(output), count, instances)

    @explained
    def endpoint(self, *, stop: bool = False, start: bool = False) -> Endpoint:
        """How to call the endpoint. `stop` deletes it until `start`, which deploys it afresh."""
        return endpoint.endpoint(self._link, self.name, stop, start)

    @explained
    def mlflow(self, *, port: int = 0) -> MlflowPages:
        """The pages of the MLflow server that this project's settings name."""
        return mlflow.mlflow(self._link, self.name, port)

    @explained
    def prune(self, *, yes: bool = False) -> Pruned:
        """List its files that no kept version, run or rollback needs, and with `yes` remove them for good."""
        return pruning.prune(self._link, self.name, yes)

    @explained
    def destroy(self, *, yes: bool = False) -> Destroyed:
        """List its jobs, endpoint, alarms and captures, and with `yes` remove them. Other data stays."""
        return teardown.destroy(self._link, self.name, yes)
