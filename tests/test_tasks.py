"""A task lives in its own folders, and nothing else asks which task it has."""

import json
import re
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

from nestling.core.tasks import ANOMALY, DEFAULT_TASK, TASK_NAMES
from nestling.serving import answers
from nestling.serving.tasks import answer_types, default_task
from tests.serving.models import RED, encoded, plain, write_model

ROOT = Path(__file__).parents[1]
FOLDERS = [name.replace("-", "_") for name in TASK_NAMES]
SOURCES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for folder in ("src", "training", "functions")
    for path in (ROOT / folder).rglob("*")
    if path.suffix in (".py", ".html", ".js", ".css")
}
# Each lookup's pattern of modules, and the attribute that it takes from them.
LOOKUPS = re.findall(r'ByTask\(\s*"(.+?)",\s*"(\w+)"', "".join(SOURCES.values()))


def test_only_its_own_folders_the_label_readers_and_the_table_name_a_task():
    # "anomaly" is also an answer and a score, so only its uses as a task's name count.
    as_a_task = (
        rf"tasks[./]{ANOMALY}|task\W+(?:in\W+)?{ANOMALY}\W*[\"'),:]|{ANOMALY}(?:Ev|Pre|Ans|Text|Rev|Tra)"
    )
    others = (name.replace("-", ".?") for name in TASK_NAMES if name != ANOMALY)
    name = re.compile("|".join([as_a_task, *others]), re.IGNORECASE)
    allowed = re.compile(rf"/tasks/({'|'.join(FOLDERS)})(/|\.py)|/core/labels/|/core/tasks/__init__\.py")
    naming = [path for path, text in SOURCES.items() if name.search(text)]
    assert "src/nestling/core/tasks/__init__.py" in naming
    assert [path for path in naming if not allowed.search(path)] == []


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_task_has_every_part(folder):
    assert ("nestling.core.tasks.{}", "TASK") in LOOKUPS
    assert [pair for pair in LOOKUPS if not hasattr(import_module(pair[0].format(folder)), pair[1])] == []
    templates = ROOT / "src/nestling/reports/templates/tasks" / folder
    assert {"parts.html", "scores.html"} <= {path.name for path in templates.iterdir()}


def test_serving_has_the_tasks_of_the_table():
    assert (set(answer_types()), default_task()) == (set(TASK_NAMES), DEFAULT_TASK)
    assert answers.ANOMALY == ANOMALY


THIRD_TASK = """
from dataclasses import dataclass
from .single_label import MulticlassAnswers

@dataclass(frozen=True)
class ANSWERS(MulticlassAnswers):
    scores: object = None
    is_default = False
    outputs = ("logits", "embedding")

    @classmethod
    def from_outputs(cls, outputs, card, unknown):
        plain = MulticlassAnswers.from_outputs(outputs, card, unknown)
        return cls(card.classes, plain.probabilities, unknown, scores=outputs["embedding"].sum(axis=1))

    def predictions(self):
        return [each | {"score": float(score)} for each, score in zip(super().predictions(), self.scores)]
"""


def test_one_new_module_serves_a_task_whose_answer_reads_another_output(tmp_path):
    model = write_model(tmp_path / "model")
    card = json.loads((model / "model.json").read_bytes())
    (model / "model.json").write_text(json.dumps(card | {"task": "with-score"}))
    shutil.copytree(ROOT / "src/nestling/serving", model / "classify")
    (model / "classify/tasks/with_score.py").write_text(THIRD_TASK)
    (model / "red.png").write_bytes(encoded(plain(RED)))
    output = subprocess.check_output([sys.executable, "-m", "classify", "--json", "red.png"], cwd=model)
    prediction = json.loads(output)
    assert (prediction["label"], prediction["score"]) == ("red", pytest.approx(1))
