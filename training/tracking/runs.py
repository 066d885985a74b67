"""The MLflow runs of one run: its main one, and a child for each trial."""

import filecmp
import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote, urlsplit

from nestling.aws.bucket import Bucket
from nestling.aws.clients import Clients
from nestling.core.models.redaction import redact_document, redact_text
from nestling.core.runs.tracking import MlflowRunRef, TrackingKeys
from nestling.core.settings import Settings, flatten
from nestling.core.storage.archives import digest
from nestling.core.storage.names import project_of
from training.tracking.journal import JournalEntry
from training.tracking.server import artifact_root, connect, mlflow

MAX_NAME, MAX_PARAM, MAX_TAG = 250, 6000, 8000
# A request may have a million bytes, and a character as JSON may have twelve.
_TEXTS_IN_A_BATCH = 10
_PARENT = "mlflow.parentRunId"


class TrackedRun:
    """An MLflow run whose logging is idempotent, so a resumed or repeated job need not know what was sent."""

    def __init__(self, client: mlflow.MlflowClient, link: MlflowRunRef) -> None:
        self._client, self.link, self._id = client, link, link.run_id
        logged = client.get_run(self._id).data
        self._params = set(logged.params)
        self._points = {
            (name, point.step, point.timestamp)
            for name in logged.metrics
            for point in client.get_metric_history(self._id, name)
        }

    def log_entries(self, entries: Iterable[JournalEntry]) -> None:
        params: dict[str, str] = {}
        points = []
        for entry in entries:
            params |= entry.params
            for name, value in entry.metrics.items():
                if (point := (mlflow_key(name), entry.step, entry.milliseconds)) not in self._points:
                    self._points.add(point)
                    points.append(
                        mlflow.entities.Metric(mlflow_key(name), value, entry.milliseconds, entry.step)
                    )
        self.log_params(params)
        if points:
            self._client.log_batch(self._id, metrics=points)  # The client splits it at the batch limit.

    def log_params(self, values: Mapping[str, object]) -> None:
        """MLflow refuses to change a parameter, so the first value stands."""
        new = {
            mlflow_key(name): value for name, value in values.items() if mlflow_key(name) not in self._params
        }
        params = [mlflow.entities.Param(name, str(value)[:MAX_PARAM]) for name, value in new.items()]
        for start in range(0, len(params), _TEXTS_IN_A_BATCH):
            self._client.log_batch(self._id, params=params[start : start + _TEXTS_IN_A_BATCH])
        self._params |= new.keys()

    def log_tags(self, values: Mapping[str, object]) -> None:
        tags = [
            mlflow.entities.RunTag(mlflow_key(name), str(value)[:MAX_TAG]) for name, value in values.items()
        ]
        for start in range(0, len(tags), _TEXTS_IN_A_BATCH):
            self._client.log_batch(self._id, tags=tags[start : start + _TEXTS_IN_A_BATCH])

    def log_dataset(self, name: str, content_digest: str, uri: str, profile: str) -> None:
        source = json.dumps({"uri": uri})
        dataset = mlflow.entities.Dataset(name, content_digest[:36], "s3", source, profile=profile)
        self._client.log_inputs(self._id, [mlflow.entities.DatasetInput(dataset)])

    def log_file(self, path: Path, folder: str) -> None:
        self._client.log_artifact(self._id, str(path), folder)

    def log_folder(self, path: Path) -> None:
        for log in filter(Path.is_file, (*path.rglob("*.log"), *path.rglob("FAILURE"))):
            log.write_text(redact_text(log.read_text("utf-8", "replace")), "utf-8")
        store = urlsplit(self._client.get_run(self._id).info.artifact_uri)
        if store.scheme == "file":
            for graph in path.glob("model/**/*.onnx"):
                _link_to_equal(graph, graph.relative_to(path), Path(unquote(store.path)))
        self._client.log_artifacts(self._id, str(path))

    def reopen(self) -> None:
        self._client.update_run(self._id, status="RUNNING")

    def close(self, status: str, ended: int | None = None) -> None:
        self._client.set_terminated(self._id, status, ended)


class MlflowRuns:
    """Finds or creates a run's MLflow runs. The bucket records them, so every job finds the same ones."""

    def __init__(
        self,
        clients: Clients,
        bucket: Bucket,
        uri: str,
        run: str,
        settings: Settings,
        started: int | None = None,
    ) -> None:
        self._bucket, self._uri, self._run, self._settings = bucket, uri, run, settings
        self._client = connect(clients, uri, settings.tracking)
        self._keys, self._started = TrackingKeys(run), started
        self._made: set[str] = set()

    @cached_property
    def main(self) -> TrackedRun:
        run = TrackedRun(self._client, self._bucket.find(self._keys.link, MlflowRunRef) or self._start_main())
        if run.link.run_id in self._made:
            self.log_settings(run)  # Two that log one parameter at once can both be refused.
        return run

    def log_settings(self, run: TrackedRun) -> None:
        tracking = self._settings.tracking
        named = {"mlflow.runName": tracking.run_name} if tracking.run_name else {}
        run.log_tags(
            tracking.tags | named | {"nestling.run": self._run, "nestling.project": project_of(self._run)}
        )
        settings = self._settings.model_dump(mode="json", exclude={"format", "tracking"})
        run.log_params(flatten(redact_document(settings)))

    def trial(self, job: str, started: int | None = None) -> TrackedRun:
        parent, where = self.main.link, self._keys.trial(job)
        link = self._bucket.find(where, MlflowRunRef) or self._create(
            where, parent.experiment_id, job, started, {_PARENT: parent.run_id}
        )
        return TrackedRun(self._client, link)

    def _start_main(self) -> MlflowRunRef:
        tracking = self._settings.tracking
        name = tracking.run_name or self._run
        if not tracking.run_id:
            return self._create(self._keys.link, self._experiment(), name, self._started, {})
        experiment = self._client.get_run(tracking.run_id).info.experiment_id
        if tracking.nested:
            return self._create(self._keys.link, experiment, name, self._started, {_PARENT: tracking.run_id})
        link = MlflowRunRef(uri=self._uri, experiment_id=experiment, run_id=tracking.run_id)
        self._bucket.write(self._keys.link, link)
        return link

    def _create(
        self, where: str, experiment: str, name: str, started: int | None, tags: dict[str, str]
    ) -> MlflowRunRef:
        """Trials that start together each make a parent. The first to be stored stands."""
        made = self._client.create_run(experiment, started, tags, name).info.run_id
        self._made.add(made)
        ours = MlflowRunRef(uri=self._uri, experiment_id=experiment, run_id=made)
        self._bucket.swap(where, lambda old: old or ours.model_dump_json().encode())
        link = self._bucket.read(where, MlflowRunRef)
        if link != ours:
            self._client.set_terminated(made, "KILLED")
            with suppress(mlflow.MlflowException):  # The server may not let jobs delete.
                self._client.delete_run(made)
        return link

    def _experiment(self) -> str:
        name = self._settings.tracking.experiment or project_of(self._run)
        if found := self._client.get_experiment_by_name(name):
            if found.lifecycle_stage == "deleted":
                raise ValueError(f"The experiment {name} is deleted. Restore it, or set tracking.experiment.")
            return str(found.experiment_id)
        root = artifact_root(self._uri, self._bucket.name)
        try:
            return str(self._client.create_experiment(name, root and f"{root}/{digest(name)[:10]}"))
        except mlflow.MlflowException:
            if found := self._client.get_experiment_by_name(name):  # Another job made it meanwhile.
                return str(found.experiment_id)
            raise


def _link_to_equal(file: Path, name: Path, artifacts: Path) -> None:
    """Log a file as a hard link, and delete it, if another run of the experiment has an equal one on disk."""
    (artifacts / name).unlink(missing_ok=True)  # Writing through a link would change the other run's too.
    for other in artifacts.parents[1].glob(f"*/{artifacts.name}/{name}"):
        with suppress(OSError):
            if filecmp.cmp(file, other, shallow=False):
                (artifacts / name).parent.mkdir(parents=True, exist_ok=True)
                (artifacts / name).hardlink_to(other)
                file.unlink()
                return


def milliseconds(time: datetime) -> int:
    return int(time.timestamp() * 1000)


def mlflow_key(name: str) -> str:
    """A name that MLflow takes. One that had to change ends in a hash, so that two never become one."""
    parts = [re.sub(r"[^\w.\- :]|^\.|^$", "_", part) for part in name.split("/")]
    if (clean := "/".join(parts)) == name and len(name) <= MAX_NAME:
        return name
    return f"{clean[: MAX_NAME - 7]}-{digest(name)[:6]}"
