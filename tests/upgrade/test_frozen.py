"""What any release stored opens whole, and the API says of it what it said then.

Never change the frozen files to make one of these pass. See docs/contributing.md, on changing what is stored.
"""

import gzip
import json
import re
from dataclasses import asdict, is_dataclass

import pytest

from nestling.aws.image_cache import Source, StoredImage, StoredPatches
from nestling.core.dataset.patches import PatchIndex
from nestling.core.dataset.rows import DataReport, Problem, Row
from nestling.core.dataset.splits import DatasetSummary
from nestling.core.gate.regression import FormerBaselines
from nestling.core.history import History, Verification
from nestling.core.models.evaluations import SetDetails, SetJobSpec, SetResult
from nestling.core.models.policy import HeldOutSet
from nestling.core.models.selection import BackboneSelection
from nestling.core.runs.run import Plan, RememberedRun, Run
from nestling.core.runs.tracking import MlflowRunRef, TrackJobSpec
from nestling.core.storage import formats
from nestling.core.tasks.multi_label.metrics import TagEvaluation, TagPrediction
from nestling.core.tasks.project import ProjectTask
from nestling.core.tasks.single_label.metrics import MulticlassEvaluation, MulticlassPrediction
from nestling.core.traffic.documents import (
    CheckedImage,
    DriftCheck,
    SuggestionLabels,
    SuggestionList,
    TrafficJobSpec,
    WatchState,
)
from nestling.pipeline.dataset.released_edits import KeptLabels
from nestling.pipeline.train.tuning import BestTrial
from tests.upgrade.frozen import FORMAT_1, FORMAT_2
from tests.upgrade.released import differences
from training.backbones.prepared import BackboneRecord

FROZEN = {frozen.release.commit: frozen for frozen in (FORMAT_1, FORMAT_2)}
DOCUMENTS = {
    r"/run\.json$": Run,
    r"/plan\.json$": Plan,
    r"/results/": RememberedRun,
    r"/history\.json$": History,
    r"/verification\.json$": Verification,
    r"-report\.json$": DataReport,
    r"/dataset\.json$": DatasetSummary,
    r"/old/.*/evaluation\.json$": MulticlassEvaluation,
    r"/tags/.*/evaluation\.json$": TagEvaluation,
    r"/tuning\.json$": BestTrial,
    r"/tracking/order\.json$": TrackJobSpec,
    r"/tracking/mlflow\.json$": MlflowRunRef,
    r"/backbone\.json$": BackboneRecord,
    r"/task\.json$": ProjectTask,
    r"/kept-labels\.json$": KeptLabels,
    r"/passes\.json$": BackboneSelection,
    r"/patches\.json$": PatchIndex,
    r"/rivals\.json$": FormerBaselines,
    r"/held-out\.json$": HeldOutSet,
    r"^evaluations/.*/order\.json$": SetJobSpec,
    r"^evaluations/.*/details\.json$": SetDetails,
    r"^evaluations/.*/result\.json$": SetResult,
    r"^(traffic|suggestions)/.*/order\.json$": TrafficJobSpec,
    r"^traffic/.*/result\.json$": DriftCheck,
    r"^traffic/.*/watch\.json$": WatchState,
    r"^suggestions/.*/result\.json$": SuggestionList,
    r"^suggestions/.*/labels\.json$": SuggestionLabels,
}
TABLES = {
    r"/(labels|rows)\.jsonl\.gz$": Row,
    r"/unread/": Problem,
    r"/old/.*/(predictions|notable)\.jsonl\.gz$": MulticlassPrediction,
    r"/tags/.*/(predictions|notable)\.jsonl\.gz$": TagPrediction,
    r"^cache/.*/sources/": Source,
    r"^cache/.*/images/.*\.gz$": StoredImage,
    r"^cache/.*/patches/.*\.gz$": StoredPatches,
    r"^traffic/.*/images\.jsonl\.gz$": CheckedImage,
}
# Lists of shards, of hashes and of a batch's inputs, which no class describes, and the time at which a shared
# job went on to Split, which the run's record has too.
PLAIN_LISTS = r"shards\.json$|^cache/.*/embeddings/|^batches/|/handover\.json$"
# moto gives each model package a new time and account.
RESTAMPED = re.compile(r"^(/projects/|versions)[\w /.\[\]]*\.(created|arn|seen\.registered) was")

each_release = pytest.mark.parametrize("frozen", FROZEN.values(), ids=FROZEN)


def files(pattern):
    """Every release's files whose keys match."""
    found = [
        (f"{commit}:{key}", data)
        for commit, frozen in FROZEN.items()
        for key, data in frozen.matching(pattern).items()
    ]
    assert found
    return found


def plain(value):
    """As JSON holds it."""
    if is_dataclass(value):
        return json.loads(json.dumps(asdict(value), default=lambda model: model.model_dump()))
    return value.model_dump(mode="json", by_alias=True)


def migrated(kind, fields):
    for migration in getattr(kind, "MIGRATIONS", ()):
        fields = migration(fields)
    return {name: value for name, value in fields.items() if name != "format"}


@each_release
def test_every_document_and_table_has_a_reader(frozen):
    known = "|".join([*DOCUMENTS, *TABLES, PLAIN_LISTS])
    assert [key for key in frozen.matching(r"\.json(l\.gz)?$") if not re.search(known, key)] == []


@pytest.mark.parametrize(("pattern", "kind"), DOCUMENTS.items())
def test_a_document_keeps_every_value(pattern, kind):
    for key, data in files(pattern):
        read = formats.read(kind, data, key)
        assert list(differences(migrated(kind, json.loads(data)), plain(read), key)) == []
        assert formats.read(kind, read.model_dump_json(), key) == read


@pytest.mark.parametrize(("pattern", "kind"), TABLES.items())
def test_a_table_keeps_every_value(pattern, kind):
    for key, data in files(pattern):
        lines = gzip.decompress(data).splitlines()
        stored = [migrated(kind, json.loads(line)) for line in lines[1:]]
        read = [plain(row) for row in formats.read_table(kind, iter(lines), key)]
        assert list(differences(stored, read, key)) == []


@each_release
def test_the_api_answers_as_it_did(frozen, call, monkeypatch):
    frozen.serve(frozen.open(monkeypatch).clients["sagemaker"])
    changed = (
        each for path, was in frozen.said("api").items() for each in differences(was, call("GET", path), path)
    )
    assert [each for each in changed if not RESTAMPED.search(each)] == []
