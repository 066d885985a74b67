"""Finding and deleting a stack's log streams. CloudWatch Logs cannot delete a single line."""

from collections.abc import Callable, Iterator

from nestling.aws.clients import Clients, unless_missing

_JOB_GROUPS = [
    f"/aws/sagemaker/{kind}Jobs" for kind in ("Processing", "Training", "Transform", "Compilation")
]


class LogStreams:
    def __init__(self, clients: Clients, stack: str) -> None:
        self._clients, self._stack = clients, stack

    def delete_mentioning(self, mentions: Callable[[str], bool]) -> None:
        """Delete each stream of the stack's jobs and functions that has such a line about an S3 URI."""
        places = [{"logGroupName": group, "logStreamNamePrefix": f"{self._stack}-"} for group in _JOB_GROUPS]
        for place in [*places, {"logGroupName": f"/nestling/{self._stack}/functions"}]:
            events = self._list("filter_log_events", "events", filterPattern='"s3://"', **place)
            for stream in {event["logStreamName"] for event in events if mentions(event["message"])}:
                self._delete(place["logGroupName"], stream)

    def delete_of_jobs(self, prefix: str, is_wanted: Callable[[str], object] = lambda name: True) -> None:
        """Delete the streams of the jobs whose names start with `prefix`."""
        for group in _JOB_GROUPS:
            place = {"logGroupName": group, "logStreamNamePrefix": prefix}
            for stream in list(self._list("describe_log_streams", "logStreams", **place)):
                if is_wanted(stream["logStreamName"]):
                    self._delete(group, stream["logStreamName"])

    def delete_of_endpoint(self, endpoint: str) -> None:
        with unless_missing():
            self._clients["logs"].delete_log_group(logGroupName=f"/aws/sagemaker/Endpoints/{endpoint}")

    def _list(self, operation: str, field: str, **request: str) -> Iterator[dict[str, str]]:
        with unless_missing():
            yield from self._clients.pages("logs", operation, field, **request)

    def _delete(self, group: str, stream: str) -> None:
        with unless_missing():
            self._clients["logs"].delete_log_stream(logGroupName=group, logStreamName=stream)
