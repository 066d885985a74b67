"""Where everything lies in the bucket. docs/operating.md describes each object."""

import re
from dataclasses import dataclass
from typing import NamedTuple, Self

from nestling.core.dataset.splits import SplitName
from nestling.core.errors import InputError
from nestling.core.models.backbones import STUDENT, WEIGHTS_FILE
from nestling.core.models.students import START_FILE, UNLABELLED_FILE
from nestling.core.storage.names import MANIFESTS, project_of

OVERRIDES = "overrides/"
PROJECTS = "projects/"
PROMOTIONS = "promotions/"
RUNS = "runs/"
SCRIPTS = "scripts/"
# Where jobs have no internet, a person puts the file here.
STUDENT_WEIGHTS = f"cache/weights/{STUDENT}/{WEIGHTS_FILE}"
# Where a user's files lie within a training job's code.
SCRIPT_FOLDER = "source"
# Within a project's images, what a manifest names in place of a local file that could not be read.
NOT_FOUND = "not-found"


class S3Uri(NamedTuple):
    bucket: str
    key: str

    @classmethod
    def parse(cls, uri: str) -> Self:
        """Keys are literal, so a URL parser, which gives meaning to ? # and %, would misread them."""
        bucket, _, key = uri.removeprefix("s3://").partition("/")
        if not uri.startswith("s3://") or not bucket:
            raise InputError(f"{uri!r} is not an S3 URI. Write s3://bucket/key.")
        return cls(bucket, key)

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.key}"


def source_report(digest: str) -> str:
    """It lies beside the overrides, which whoever uploads a manifest may write."""
    return f"{OVERRIDES}{digest}.report.json"


def backbone(key: str) -> str:
    return f"cache/backbones/{key}/"


def backbone_graph(key: str) -> str:
    return f"{backbone(key)}backbone.onnx"


def backbone_marker(key: str) -> str:
    """Written last, so a backbone that lacks it is unfinished."""
    return f"{backbone(key)}backbone.json"


def backbone_for_compiler(digest: str) -> str:
    """Outside the backbone's folder, which is copied whole into jobs."""
    return f"cache/compiler-inputs/{digest}/model.tar.gz"


def is_uploaded_image(uri: str) -> bool:
    """Whether `nestling run` named it for a local file, which it copied there if it could read it."""
    return bool(re.match(rf"s3://[^/]+/images/[^/]+/([0-9a-f]{{16}}/|{NOT_FOUND})", uri))


@dataclass(frozen=True)
class ProjectKeys:
    project: str

    @property
    def manifests(self) -> str:
        return f"{MANIFESTS}{self.project}/"

    @property
    def images(self) -> str:
        return f"images/{self.project}/"

    @property
    def runs(self) -> str:
        return f"{RUNS}{self.project}/"

    @property
    def settings(self) -> str:
        return f"{PROJECTS}{self.project}/settings.toml"

    @property
    def history(self) -> str:
        return f"{PROJECTS}{self.project}/history.json"

    @property
    def task(self) -> str:
        return f"{PROJECTS}{self.project}/task.json"

    @property
    def edits(self) -> str:
        return f"{PROJECTS}{self.project}/edits.json.gz"

    @property
    def hashes(self) -> str:
        return f"{PROJECTS}{self.project}/hashes.json"

    @property
    def kept_labels(self) -> str:
        return f"{PROJECTS}{self.project}/kept-labels.json"

    @property
    def ledger(self) -> str:
        return f"{PROJECTS}{self.project}/splits.ledger"

    @property
    def erased(self) -> str:
        return f"{PROJECTS}{self.project}/erased.json"

    @property
    def erasures(self) -> str:
        """Outside the project's folders, since a receipt outlives a project that is deleted."""
        return f"erasures/{self.project}/"

    @property
    def pending_erasures(self) -> str:
        return f"{self.erasures}pending/"

    def receipt(self, erasure: str) -> str:
        return f"{self.erasures}{erasure}.json"

    def ledger_of(self, split_round: int) -> str:
        """Each `nestling resplit` starts another ledger, so that nothing can restore the splits before it."""
        return f"{PROJECTS}{self.project}/splits-{split_round}.ledger" if split_round else self.ledger

    @property
    def resplits(self) -> str:
        return f"{PROJECTS}{self.project}/resplits.json"

    @property
    def results(self) -> str:
        return f"{PROJECTS}{self.project}/results/"

    def result(self, fingerprint: str) -> str:
        return f"{self.results}{fingerprint}.json"

    @property
    def deleted_runs(self) -> str:
        return f"{PROJECTS}{self.project}/deleted/"

    @property
    def releases(self) -> str:
        return f"releases/{self.project}/"

    def release(self, number: int) -> str:
        return f"{self.releases}{number}/"


class RunKeys:
    def __init__(self, run: str) -> None:
        self.run = run
        self.prefix = prefix = f"{ProjectKeys(project_of(run)).runs}{run}/"
        self.record = f"{prefix}run.json"
        self.plan = f"{prefix}plan.json"
        self.labels = f"{prefix}labels.jsonl.gz"
        self.rows = f"{prefix}rows.jsonl.gz"
        self.edits = f"{prefix}edits.jsonl.gz"
        self.unread = f"{prefix}unread/"
        self.pixel_range = f"{prefix}pixel-range.json"
        self.unprepared = f"{prefix}unprepared.json"
        self.backbone_selection = f"{prefix}passes.json"
        self.dataset = f"{prefix}dataset/"
        self.summary = f"{self.dataset}dataset.json"
        self.unlabelled = self.dataset + UNLABELLED_FILE
        self.student_start = self.dataset + START_FILE
        self.plan_report = f"{prefix}plan-report.json"
        self.data_report = f"{prefix}data-report.json"
        self.shards = f"{prefix}shards.json"
        self.patch_shards = f"{prefix}patch-shards.json"
        self.script = f"{prefix}script.tar.gz"
        self.training = f"{prefix}training/"
        self.tensorboard = f"{prefix}tensorboard/"
        self.debugger = f"{prefix}debugger/"
        self.checkpoints = f"checkpoints/{run}/"
        self.evaluation = f"{prefix}evaluation/evaluation.json"
        self.predictions = f"{prefix}evaluation/predictions.jsonl.gz"
        self.origin = f"{prefix}origin.json"
        self.brought_predictions = f"{prefix}test/predictions.jsonl.gz"
        self.notable = f"{prefix}evaluation/notable.jsonl.gz"
        self.rivals = f"{prefix}evaluation/rivals.json"
        self.held_out = f"{prefix}evaluation/held-out.json"
        self.held_out_probabilities = f"{prefix}evaluation/held-out.npy"
        self.policy_model = f"{prefix}evaluation/policy/model.tar.gz"
        self.known = f"{prefix}evaluation/known.tar"
        self.neo_input = f"{prefix}evaluation/neo/model.tar.gz"
        self.neo_head = f"{prefix}evaluation/neo/head.onnx"
        self.compiler_input = f"{prefix}evaluation/neo/input.json"

    def own_test_predictions(self, test_run: str | None) -> str:
        """The answers for the run's test split, though it may have been judged on that of `test_run`."""
        return self.brought_predictions if test_run else self.predictions

    def split(self, split: SplitName, suffix: str) -> str:
        # The test split lies outside the training job's channel, so training cannot see it.
        folder = f"{self.prefix}test/" if split == "test" else self.dataset
        return f"{folder}{split}{suffix}"
