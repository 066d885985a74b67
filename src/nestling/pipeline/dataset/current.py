"""A project's dataset: its manifests, by `dataset.mode`, with people's edits laid over them."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from nestling.aws.erased_images import erased_images
from nestling.aws.etags import Listing
from nestling.core.dataset.edits import Edit, Edits, edited
from nestling.core.dataset.examples import Example
from nestling.core.dataset.rows import DataReport, Row
from nestling.core.dataset.splits import MIN_IMAGES, DatasetSummary
from nestling.core.errors import InputError
from nestling.core.runs.run import Run
from nestling.core.settings import Settings
from nestling.core.storage.layout import RunKeys, S3Uri
from nestling.core.tasks import TaskName
from nestling.core.tasks.labels import LABEL_RULES, LabelRules
from nestling.core.wording import quote_names
from nestling.pipeline.dataset import edit_log, identity
from nestling.pipeline.dataset.manifests import Manifests, read_manifests
from nestling.pipeline.services import Services

# What reports give as the manifest of an image that only an edit lists.
QUEUE = "the labelling queue"


@dataclass
class Dataset:
    task: TaskName
    rows: list[Row]
    """What a run would use, each with its ETag."""
    listed: list[Row]
    """What the manifests and the queue list, before any image is relabelled or left out."""
    edits: list[Edit]
    """Those that stand, oldest first, with their classes renamed."""
    report: DataReport
    warnings: list[str]
    holds: list[str] = field(default_factory=list)
    """Why a model of this dataset needs a person's approval."""
    guesses: int = 0
    """How many images are left out because only a model labelled them."""
    implied_normal: str | None = None
    """The class of good parts, where the layout of a run's own source implies one."""


def project_dataset(services: Services, project: str, settings: Settings, run: Run | None = None) -> Dataset:
    """The dataset as `run` is to use it, or else as it stands."""
    log, hashes = edit_log.load(services, project), identity.known_hashes(services, project)
    report = DataReport()
    manifests = read_manifests(services, project, settings, run, report, passed_over=log.migrated)
    edits = Edits((edit.renamed(settings.labels.rename) for edit in log.edits), hashes)
    standing = edits.standing
    others = [*(edit.uri for edit in standing if edit.adds), *filter(_is_uri, manifests.dropped)]
    listing = identity.set_etags(services, manifests.rows, others)
    manifests.rows = erased_images(services.bucket, project).leave_out(manifests.rows, report)

    assert manifests.task
    rows, added = _with_edits(manifests, LABEL_RULES[manifests.task], edits, standing, listing, report)
    listed = manifests.rows + added
    _check_drops(services, project, settings, listed, listing, hashes)
    rows = _without_drops(rows, manifests.dropped, listing, hashes)
    dataset = Dataset(manifests.task, rows, listed, standing, report, manifests.warnings)
    dataset.implied_normal = manifests.normal
    if not settings.dataset.train_on_guesses:
        _leave_out_guesses(dataset)
    if len(manifests.uploads) > 1 or settings.dataset.train_on_guesses:
        dataset.rows = _with_best_labels(dataset.rows, hashes)
    dataset.rows = identity.existing(dataset.rows, listing, report)
    _hold_for_new_classes(services, project, manifests, dataset)
    return dataset


def _with_edits(
    manifests: Manifests,
    rules: LabelRules,
    edits: Edits,
    standing: list[Edit],
    listing: Listing,
    report: DataReport,
) -> tuple[list[Row], list[Row]]:
    """The edited rows, and those among them that only an edit lists."""
    # An image that has been deleted has no bytes to follow, and a drop must still spare its row the report.
    drops = {edit.uri: edit for edit in standing if edit.kind == "drop"}
    unlisted = {edit.uri: edit for edit in standing if edit.adds}
    rows = []
    for row in manifests.rows:
        unlisted.pop(row.uri, None)
        if not (edit := edits.find(row.etag) if row.etag else drops.get(row.uri)):
            rows.append(row)
            continue
        unlisted.pop(edit.uri, None)
        if kept := edited(row, edit, manifests.uploads[row.age].time, report):
            rows.append(kept)
    added = []
    for line, edit in enumerate(unlisted.values(), start=1):
        labels = edit.was[-1] if edit.kind == "drop" else edit.labels
        example = rules.labelled(Example(edit.uri, "", line, split=edit.split), labels)
        added.append(row := Row.of(example, QUEUE))
        # Other bytes at the same URI are not the image that was labelled, which is then missing.
        etag = listing.etags.get(edit.uri, "")
        row.age, row.etag = len(manifests.uploads), etag if edits.find(etag) is edit else ""
        if edit.kind != "drop":
            rows.append(row)
    return rows, added


def _is_uri(entry: str) -> bool:
    try:
        return bool(S3Uri.parse(entry).key)
    except InputError:
        return False


def _check_drops(
    services: Services,
    project: str,
    settings: Settings,
    listed: list[Row],
    listing: Listing,
    hashes: Mapping[str, str],
) -> None:
    """Refuses an entry that drops nothing. The project's own list may name images that are not listed now."""
    if not settings.dataset.drop:
        return
    names = {name for row in listed for name in (row.uri, hashes.get(row.etag, row.etag))}
    standing = set(services.projects.settings(project).dataset.drop)

    def matches(uri: str) -> bool:
        etag = listing.etags.get(uri)
        return uri in names or bool(etag and (hashes.get(etag, etag) in names or uri in standing))

    if strange := [uri for uri in settings.dataset.drop if not (uri and matches(uri))]:
        raise InputError(
            f"dataset.drop has {quote_names(strange)}, and the dataset has no such image. Give its S3 URI as "
            "`nestling dataset -o FILE` lists it, or remove the entry. `nestling correct FILE --drop` takes "
            "a local file."
        )


def _without_drops(
    rows: list[Row], dropped: Mapping[str, int], listing: Listing, hashes: Mapping[str, str]
) -> list[Row]:
    """A drop takes every copy of an image out of its own upload and the earlier ones."""
    if not dropped:
        return rows
    ages = dict(dropped)
    for uri, age in dropped.items():
        if etag := listing.etags.get(uri):
            image = hashes.get(etag, etag)
            ages[image] = min(age, ages.get(image, age))

    def ages_of(row: Row) -> Iterator[int]:
        return (ages[name] for name in (row.uri, hashes.get(row.etag, row.etag)) if name and name in ages)

    return [row for row in rows if all(row.age < age for age in ages_of(row))]


def _leave_out_guesses(dataset: Dataset) -> None:
    confirmed = [row for row in dataset.rows if row.confirmed]
    dataset.rows, dataset.guesses = confirmed, len(dataset.rows) - len(confirmed)
    if dataset.guesses:
        dataset.warnings.append(leaving_out(dataset.guesses))


def leaving_out(guesses: int) -> str:
    return (
        f"Labels that a model guessed and no person confirmed are left out: {guesses:,}. Mark those that "
        'you have checked as human-annotated "yes", or set dataset.train_on_guesses=true.'
    )


def _with_best_labels(rows: list[Row], hashes: Mapping[str, str]) -> list[Row]:
    """Leaves out each copy of an image whose label loses to another copy's, by `Row.precedence`."""
    best: dict[str, Row] = {}
    for row in rows:
        image = hashes.get(row.etag, row.etag)
        if (other := best.setdefault(image, row)) is not row and row.precedence() < other.precedence():
            best[image] = row

    def loses(row: Row) -> bool:
        winner = best[hashes.get(row.etag, row.etag)]
        return winner.label != row.label and winner.precedence() < row.precedence()

    return rows if len(best) == len(rows) else [row for row in rows if not (row.etag and loses(row))]


def _hold_for_new_classes(services: Services, project: str, manifests: Manifests, dataset: Dataset) -> None:
    """Whoever labelled an image before a class was first used cannot have thought of that class."""
    first_used = {name: -1 for edit in dataset.edits for name in edit.labels} | manifests.first_used
    oldest = max(manifests.first_used.values(), default=-1)
    if not (late := {name for name, age in first_used.items() if age < oldest}):
        return
    history = services.projects.history(project)
    live = history.run_of(history.baseline())
    approved = live and services.bucket.find(RunKeys(live).summary, DatasetSummary)
    counts = Counter(name for row in dataset.rows for name in row.labels if name in late)
    if not (new := counts.keys() - set(approved.classes if approved else ())):
        return
    since = min(first_used[name] for name in new)
    if older := sum(row.age > since and row.manifest != QUEUE for row in dataset.rows):
        source = manifests.uploads[since].name if since >= 0 else "An edit"
        doubts = LABEL_RULES[dataset.task].new_class_doubts(source, new, older)
        dataset.warnings += doubts
        # A class that is too rare to learn is left out of the model, so it can do no harm yet.
        dataset.holds += doubts if any(counts[name] >= MIN_IMAGES for name in new) else []
