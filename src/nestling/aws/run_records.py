"""Run records. The bucket holds them; the table is an index for listing, and can be rebuilt."""

from collections.abc import Callable, Iterator
from typing import Any

from botocore.exceptions import ClientError

from nestling.aws.bucket import Bucket
from nestling.aws.clients import Clients, error_code
from nestling.core.errors import NotFoundError
from nestling.core.layout import ProjectKeys, RunKeys
from nestling.core.runs import Run


class RunRecords:
    def __init__(self, clients: Clients, bucket: Bucket, table: str) -> None:
        self._clients, self._bucket, self._table = clients, bucket, table

    def find(self, run_id: str) -> Run | None:
        return self._bucket.find(RunKeys(run_id).record, Run)

    def get(self, run_id: str) -> Run:
        if run := self.find(run_id):
            return run
        raise NotFoundError(f"There is no run {run_id}. `nestling runs` lists them.")

    def create(self, run: Run) -> Run:
        """Store a new run. If its upload has one already, that one stands and is returned."""
        self._bucket.swap(RunKeys(run.id).record, lambda old: old or run.model_dump_json().encode())
        return self.index(self.get(run.id))

    def update(self, run_id: str, change: Callable[[Run], object]) -> Run:
        """Apply `change` to the newest record. It runs again if another writer gets there first."""

        def revise(run: Run) -> None:
            before = run.model_dump_json()
            change(run)
            if run.model_dump_json() != before:
                run.revision += 1

        return self.index(self._bucket.update(RunKeys(run_id).record, Run, revise, lambda: self.get(run_id)))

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
            if error_code(error) != "ConditionalCheckFailedException":
                raise
        return run

    def newest_first(self, project: str, after: str | None = None) -> Iterator[Run]:
        """A project's runs from the index, starting past the `position` given."""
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
        return (Run.model_validate_json(item["record"]["S"]) for item in items)

    def stored_ids(self, project: str) -> list[str]:
        return self._bucket.folders(ProjectKeys(project).runs)


def position(run: Run) -> str:
    """A run's place in its project's listing."""
    return f"{run.created:%Y-%m-%dT%H:%M:%S.%f}/{run.id}"
