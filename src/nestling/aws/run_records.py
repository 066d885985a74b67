"""Run records. The bucket holds them; the table is an index for listing, and can be rebuilt."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from botocore.exceptions import ClientError

from nestling.aws.bucket import Bucket
from nestling.aws.clients import Clients, error_code, is_denied, is_missing, unless_missing
from nestling.aws.notifier import Notifier
from nestling.core.errors import NotFoundError, OvertakenError
from nestling.core.runs.run import Run, RunStatus
from nestling.core.storage import formats
from nestling.core.storage.documents import Document
from nestling.core.storage.layout import ProjectKeys, RunKeys
from nestling.core.storage.names import is_run, project_of


class NoSuchRunError(NotFoundError, OvertakenError):
    """An execution whose run has been deleted has nothing left to do."""


class Deleted(Document):
    """All that is kept of a deleted run, so that its manifest starts no other."""

    status: RunStatus | None = None


class IndexEntry(NamedTuple):
    """An item of the index."""

    position: str
    run: Run | None
    """None if it cannot be read."""


class RunRecords:
    def __init__(
        self, clients: Clients, bucket: Bucket, table: str, notifier: Notifier | None = None
    ) -> None:
        self._clients, self._bucket, self._table, self._notifier = clients, bucket, table, notifier

    def find(self, run_id: str) -> Run | None:
        return self._bucket.find(RunKeys(run_id).record, Run, lambda: self._salvage(run_id))

    def get(self, run_id: str) -> Run:
        if run := self.find(run_id):
            return run
        raise NoSuchRunError(f"There is no run {run_id}. `nestling runs` lists them.")

    def create(self, run: Run) -> Run:
        """Store a new run. If its upload has one already, that one stands and is returned."""

        def first() -> Run:
            if self.was_deleted(run.id):
                raise NoSuchRunError(f"Run {run.id} has been deleted. Upload its manifest again for another.")
            return run

        if not self.find(run.id):
            self._bucket.swap(RunKeys(run.id).record, lambda old: old or first().model_dump_json().encode())
        return self.index(self.get(run.id))

    def update(self, run_id: str, change: Callable[[Run], object] = lambda run: None) -> Run:
        """Apply `change` to the newest record. It runs again if another writer gets there first.

        A record that was lost or damaged is stored afresh, so with no `change` this mends it.
        """
        key = RunKeys(run_id).record

        def revise(run: Run) -> None:
            before = run.model_dump_json()
            change(run)
            if run.model_dump_json() != before:
                run.revision += 1

        def notify(run: Run) -> None:
            if self._notifier:
                message = "was missing or damaged. It has been restored from its newest copy."
                self._notifier.notify(run.project, "restoring", f"{self._bucket.uri(key)} {message}")

        absent, salvage = partial(self.get, run_id), partial(self._salvage, run_id)
        return self.index(self._bucket.update(key, Run, revise, absent, salvage, notify))

    def was_deleted(self, run_id: str) -> bool:
        """For a run that has no record: whether it once had."""
        return bool(self.deleted(run_id) or self._bucket.versions_of(RunKeys(run_id).record))

    def deleted(self, run_id: str) -> Deleted | None:
        try:
            return self._bucket.find(_deleted_key(run_id), Deleted)
        except formats.DamagedError:
            return Deleted()

    def deleted_ids(self, project: str) -> set[str]:
        prefix = ProjectKeys(project).deleted_runs
        return {key.removeprefix(prefix).removesuffix(".json") for key in self._bucket.keys(prefix)}

    def forget(self, project: str, run_id: str) -> None:
        """Note that a run has been deleted, and take it off the index."""
        listed = [entry for entry in self.entries(project) if entry.position.endswith(f"/{run_id}")]
        if not self.deleted(run_id):
            copies = self._copies(run_id)
            self._bucket.write(_deleted_key(run_id), Deleted(status=copies[0].status if copies else None))
        for entry in listed:
            self.unindex(project, entry.position)

    def index(self, run: Run) -> Run:
        try:
            self._clients["dynamodb"].put_item(
                TableName=self._table,
                Item={
                    "project": {"S": run.project},
                    "position": {"S": position(run)},
                    "revision": {"N": str(run.revision)},
                    "record": {"S": run.model_dump_json()},
                },
                ConditionExpression="attribute_not_exists(revision) OR revision < :revision",
                ExpressionAttributeValues={":revision": {"N": str(run.revision)}},
            )
        except ClientError as error:
            if error_code(error) != "ConditionalCheckFailedException" and not is_missing(error):
                raise
        return run

    def unindex(self, project: str, place: str) -> None:
        with unless_missing():
            self._clients["dynamodb"].delete_item(
                TableName=self._table, Key={"project": {"S": project}, "position": {"S": place}}
            )

    def newest_first(self, project: str, after: str | None = None) -> Iterator[Run]:
        """A project's runs from the index, starting past the `position` given."""
        return (entry.run for entry in self.entries(project, after) if entry.run)

    def entries(self, project: str, after: str | None = None) -> Iterator[IndexEntry]:
        """If the table has been deleted or may not be read, the bucket's records serve, though slowly."""
        try:
            yield from self._query(project, after)
            return
        except ClientError as error:
            if not (is_missing(error) or is_denied(error)):
                raise
        runs = []
        for run_id in self.stored_ids(project):
            with suppress(formats.DamagedError):
                runs.append(self._bucket.find(RunKeys(run_id).record, Run))
        entries = (
            IndexEntry(position(run), run) for run in runs if run and (not after or position(run) < after)
        )
        yield from sorted(entries, key=lambda entry: entry.position, reverse=True)

    def stored_ids(self, project: str) -> list[str]:
        """Those that have a folder."""
        return [name for name in self._bucket.folders(ProjectKeys(project).runs) if is_run(name, project)]

    def _salvage(self, run_id: str) -> Run | None:
        """A copy of a record that is damaged, or that has gone from a run that is otherwise there."""
        keys = RunKeys(run_id)
        if self._bucket.head(keys.record):
            return next(iter(self._copies(run_id)), None)
        if not self._bucket.head(keys.plan) or self.deleted(run_id):
            return None
        # Work that is under way goes on writing to a deleted folder, but only Plan writes the plan.
        return next((run for run in self._copies(run_id)[:1] if run.step("plan").settled), None)

    def _copies(self, run_id: str) -> list[Run]:
        """What the index and the bucket's earlier versions hold of a record, newest first."""
        copies = [run for run in self.newest_first(project_of(run_id)) if run.id == run_id]
        copies += filter(None, [self._bucket.last_sound(RunKeys(run_id).record, Run)])
        return sorted(copies, key=lambda run: run.revision, reverse=True)

    def _query(self, project: str, after: str | None) -> Iterator[IndexEntry]:
        start: dict[str, Any] = {}
        if after:
            start["ExclusiveStartKey"] = {"project": {"S": project}, "position": {"S": after}}
        items = self._clients.pages(
            "dynamodb",
            "query",
            "Items",
            TableName=self._table,
            KeyConditionExpression="#project = :project",
            ExpressionAttributeNames={"#project": "project"},
            ExpressionAttributeValues={":project": {"S": project}},
            ScanIndexForward=False,
            ConsistentRead=True,
            **start,
        )
        for item in items:
            run = None
            with suppress(formats.DamagedError, KeyError):
                run = formats.read(Run, item["record"]["S"], "The run index")
            yield IndexEntry(item["position"]["S"], run)


def _deleted_key(run_id: str) -> str:
    return f"{ProjectKeys(project_of(run_id)).deleted_runs}{run_id}.json"


def position(run: Run) -> str:
    """A run's place in its project's listing."""
    return f"{run.created:%Y-%m-%dT%H:%M:%S.%f}/{run.id}"
