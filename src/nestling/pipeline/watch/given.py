"""The labels that people have given to suggested images."""

from collections.abc import Iterable

from nestling.aws.bucket import Bucket
from nestling.core.dataset.rows import Row
from nestling.core.traffic import keys as layout
from nestling.core.traffic.documents import SuggestionLabels


def given_labels(bucket: Bucket, project: str) -> dict[str, list[str]]:
    return (bucket.find(layout.given(project), SuggestionLabels) or SuggestionLabels()).labels


def note_captures(bucket: Bucket, project: str, rows: Iterable[Row]) -> None:
    """Every run calls it, so that a label counts whether the console, a file or Label Studio brought it."""
    note(bucket, project, {r.uri: list(r.labels) for r in rows if r.confirmed and layout.is_kept(r.uri)})


def note(bucket: Bucket, project: str, labels: dict[str, list[str]]) -> None:
    if labels:
        bucket.update(
            layout.given(project),
            SuggestionLabels,
            lambda stored: stored.labels.update(labels),
            SuggestionLabels,
        )
