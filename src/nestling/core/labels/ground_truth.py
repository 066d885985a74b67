"""Labels that come with `<attribute>-metadata`: Ground Truth, Rekognition and Lookout for Vision."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from itertools import combinations
from typing import Any

from nestling.core.labels.classes import is_flat
from nestling.core.labels.fields import as_text, is_confirmed, normalised
from nestling.core.labels.reading import LabelSource, UnusableRowError, listed, quoted

METADATA = "-metadata"
# An example's other columns lie in one object, where no reader takes one for a label or a group.
KEPT_COLUMNS = "nestling-columns"
CLASSIFICATION = "groundtruth/image-classification"
MULTI_LABEL = "groundtruth/image-classification-multilabel"
_JOB_KEYS = {"type", "class-name", "class-map", "job-name", "human-annotated", "failure-reason"}
_ONE_SITTING = timedelta(minutes=1)
_OTHER_TASKS = {
    "object-detection": "bounding boxes",
    "bounding": "bounding boxes",
    "segmentation": "masks",
    "video": "labels for a video",
    "point-cloud": "labels for a point cloud",
}


@dataclass(slots=True)
class JobLabel:
    """What one labelling job said about one image. `name` is empty if the job gave only a number."""

    attribute: str
    value: str
    name: str
    metadata: dict[str, Any]
    tags: tuple[str, ...] | None = None

    @property
    def label(self) -> str:
        return (self.name or self.value) if self.tags is None else "|".join(sorted(self.tags))

    @property
    def multi_label(self) -> bool:
        return "multilabel" in _kind(self.metadata)

    @property
    def confirmed(self) -> bool:
        return is_confirmed(self.metadata.get("human-annotated"))

    @property
    def created(self) -> datetime | None:
        try:
            moment = datetime.fromisoformat(as_text(self.metadata.get("creation-date")).strip())
        except ValueError:
            return None
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def described_attributes(record: dict[str, Any]) -> list[str]:
    return [
        key.removesuffix(METADATA)
        for key, value in record.items()
        if key.endswith(METADATA) and isinstance(value, dict) and not _JOB_KEYS.isdisjoint(value)
    ]


class LabellingJobs:
    """Chooses each row's label among those of its labelling jobs, and checks that the jobs agree."""

    def __init__(self, source: LabelSource) -> None:
        self._source = source
        self._names: dict[tuple[str, str], set[str]] = defaultdict(set)
        self._classes: dict[str, set[str]] = defaultdict(set)
        self._first_used: dict[str, int] = {}
        self._chained: set[str] = set()

    def label_of(self, line: int, record: dict[str, Any], attributes: list[str]) -> JobLabel:
        job_labels = [found for name in attributes if (found := _class_label(record, name))]
        if not job_labels or self._source.wants_tags:
            job_labels = [found for name in attributes if (found := _tag_label(record, name))] or job_labels
        if not job_labels:
            raise self._no_label_error(line, record, attributes)
        for job_label in job_labels:
            self._remember(job_label)
        chosen = job_labels[0] if len(job_labels) == 1 else self._newest(line, job_labels)
        if chosen.attribute in self._classes:
            self._first_used.setdefault(chosen.attribute, line)
        return chosen

    def has(self, attribute: str | None) -> bool:
        return attribute in self._classes

    def name_of(self, attribute: str, number: str) -> str:
        """The class of a row that gives only a number, which must not become a class beside named ones."""
        classes = self._classes.get(attribute)
        if not classes or number in classes or not re.fullmatch(r"-?\d+", number):
            return number
        if len(names := self._names.get((attribute, number), set())) == 1:
            return min(names)
        raise UnusableRowError(f"has the number {quoted(number)} but no class-name, which other rows have")

    def finish(self) -> None:
        chained = sorted(self._chained & self._first_used.keys())
        for pair in combinations(chained, 2):
            first, second = (self._classes[attribute] for attribute in pair)
            if min(len(first), len(second)) > 1 and first.isdisjoint(second):
                line = max(self._first_used[attribute] for attribute in pair)
                raise self._source.ambiguous(line, pair, ", which have no class in common")
        if self._chained:
            self._source.warn(
                f"Some images were labelled by several jobs ({listed(sorted(self._chained))}), and the "
                "newest label of each is used. Set labels.attribute to use one job's labels only."
            )

    def _remember(self, label: JobLabel) -> None:
        # A file may invent an attribute or a number for every row, and must not fill the memory that way.
        most, longest = self._source.limits.classes, self._source.limits.name_length
        too_long = max(map(len, (label.attribute, label.name, label.value))) > longest
        if too_long or max(len(self._names), len(self._classes)) > 10 * most:
            return
        classes = self._classes[label.attribute]
        if label.tags and len(classes) <= most:
            classes.update(tag for tag in label.tags if len(tag) <= longest)
        if label.name:
            classes.add(label.name)
            self._names[label.attribute, label.value].add(label.name)

    def _newest(self, line: int, job_labels: list[JobLabel]) -> JobLabel:
        if len({job_label.label for job_label in job_labels}) == 1:
            return max(job_labels, key=lambda job_label: job_label.confirmed)
        if job_labels[0].tags is None and _from_one_job(job_labels):
            for job_label in job_labels:
                self._source.note(job_label.attribute, "class")
            return replace(job_labels[0], tags=tuple(job_label.label for job_label in job_labels))
        dates = [date for job_label in job_labels if (date := job_label.created)]
        last = max(dates) if len(dates) == len(job_labels) else None
        newest = [job_label for job_label in job_labels if last is None or job_label.created == last]
        if len({job_label.label for job_label in newest}) > 1:
            why = ", and no creation-date says which is newest"
            raise self._source.ambiguous(line, (job_label.attribute for job_label in newest), why)
        self._chained.update(self._classes.keys() & {job_label.attribute for job_label in job_labels})
        return newest[0]

    def _no_label_error(self, line: int, record: dict[str, Any], attributes: list[str]) -> Exception:
        for attribute in attributes:
            if failure := as_text(record[attribute + METADATA].get("failure-reason")):
                return UnusableRowError(f"labelling failed: {quoted(failure)}")
        for attribute in attributes:
            if task := other_task(record.get(attribute), _kind(record[attribute + METADATA])):
                return self._source.wrong_task(line, f"{quoted(attribute)} holds {task}")
        if any("verification" in _kind(record[attribute + METADATA]) for attribute in attributes):
            return UnusableRowError("has only a verification verdict, which is not a class")
        return UnusableRowError("has no label")


def other_task(value: object, kind: str = "") -> str | None:
    """What a label holds, if that is neither a class nor tags."""
    if value is not None and (tasks := [task for word, task in _OTHER_TASKS.items() if word in kind]):
        return tasks[0]
    is_nested = value and isinstance(value, dict | list) and not is_flat(value)
    return "boxes, masks or other annotations" if is_nested else None


def _kind(metadata: dict[str, Any]) -> str:
    return as_text(metadata.get("type")).lower()


def _class_label(record: dict[str, Any], attribute: str) -> JobLabel | None:
    metadata, value = record[attribute + METADATA], record.get(attribute)
    kind = _kind(metadata)
    if metadata.get("failure-reason") or isinstance(value, dict | list):
        return None
    if kind != CLASSIFICATION and ("verification" in kind or "text" in kind or other_task("", kind)):
        return None
    number, name = as_text(value), as_text(metadata.get("class-name"))
    if not name and isinstance(metadata.get("class-map"), dict):
        name = as_text(metadata["class-map"].get(number))
    return JobLabel(attribute, number, name, metadata) if name or number else None


def _tag_label(record: dict[str, Any], attribute: str) -> JobLabel | None:
    metadata, value = record[attribute + METADATA], record.get(attribute)
    kind, names = _kind(metadata), metadata.get("class-map")
    if metadata.get("failure-reason") or not is_flat(value) or "text" in kind or other_task("", kind):
        return None
    tags = tuple(map(as_text, value))
    if isinstance(names, dict):
        if unnamed := [number for number in tags if not as_text(names.get(number))]:
            raise UnusableRowError(f"has the number {quoted(unnamed[0])}, which its class-map lacks")
        tags = tuple(as_text(names[number]) for number in tags)
    return JobLabel(attribute, "", "", metadata, tags)


def _from_one_job(job_labels: list[JobLabel]) -> bool:
    """Whether the labels are one job's tags. Rekognition writes an attribute for each, like a chained job."""
    named = [(normalised(each.attribute), normalised(each.name), each) for each in job_labels]
    stems = {(attribute.removesuffix(name), each.value) for attribute, name, each in named}
    if len(stems) == 1 and all(each.name and attribute.endswith(name) for attribute, name, each in named):
        return True
    jobs = {as_text(job_label.metadata.get("job-name")) for job_label in job_labels}
    dates = [date for job_label in job_labels if (date := job_label.created)]
    return len(jobs) == 1 and bool(jobs.pop()) and (not dates or max(dates) - min(dates) < _ONE_SITTING)
