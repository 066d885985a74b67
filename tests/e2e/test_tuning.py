"""Real searches on the laptop. Most tune a script with no TensorFlow, whose results are known beforehand."""

import pytest

from nestling.aws.tuning.jobs import read_job
from nestling.pipeline.train.tuning import best_trial, tuning_job_of
from nestling.reports.tuning import tuning_chart, tuning_frames
from tests.e2e.laptop import FAST
from tests.e2e.shapes import write_shapes

# It favours one class whatever the image, so the larger its bias, the worse its loss. The gate declines it.
SCRIPT = '''
import json, os, onnx
from pathlib import Path

bias = json.loads(os.environ["SM_HPS"])["bias"]
assert bias != "unlucky", "no such bias"
graph = """
<ir_version: 7, opset_import: ["": 12]>
biased (float[batch, 3, 8, 8] image) => (float[batch, 3] logits) <float[3] bias = {%f, 0, 0}> {
    means = ReduceMean<axes = [2, 3], keepdims = 0>(image)
    zeros = Sub(means, means)
    logits = Add(zeros, bias)
}""" % bias
classes = json.loads(Path(os.environ["SM_CHANNEL_DATASET"], "dataset.json").read_text())["classes"]
card = {"format": 1, "classes": classes, "preprocessing": {"size": 8}}
onnx.save(onnx.parser.parse_model(graph), Path(os.environ["SM_MODEL_DIR"], "model.onnx"))
Path(os.environ["SM_MODEL_DIR"], "model.json").write_text(json.dumps(card))
'''


def run(laptop, images, project, settings, status):
    options = [word for setting in ("tuning.trials=2", *settings) for word in ("--set", setting)]
    printed = laptop("run", images, "--project", project, *FAST, *options, status=status)
    return laptop.services.runs.get(printed["id"])


def job_of(laptop, run):
    return read_job(laptop.clients, tuning_job_of(laptop.services, run))


@pytest.fixture(scope="module")
def tune(laptop, shapes, tmp_path_factory):
    source = tmp_path_factory.mktemp("source")
    (source / "biased.py").write_text(SCRIPT)
    script = ("training.entry_point=biased.py", f"training.source_dir={source}")

    def tune(*settings):
        return run(laptop, shapes, "biased", [*script, *(f"tuning.{each}" for each in settings)], status=1)

    return tune


@pytest.fixture(scope="module")
def searched(tune):
    return tune("strategy=grid", "trials=3", 'ranges.bias=[2, "unlucky", 1]')


def test_the_best_trial_is_evaluated_although_another_fails(laptop, searched):
    trials = {trial.values["bias"]: trial for trial in job_of(laptop, searched).trials}
    assert (searched.status, searched.accuracy) == ("declined", pytest.approx(1 / 3))
    assert f"/{trials['1'].name}/" in searched.model
    assert best_trial(laptop.services, searched).hyperparameters == {"bias": "1"}
    (warning,) = [each for each in searched.warnings if "trials failed" in each]
    assert warning.startswith(f"1 of 3 trials failed. {trials['unlucky'].name}")
    assert "no such bias" in warning
    assert any("untuned model could not be trained" in each for each in searched.warnings)


def test_a_warm_start_keeps_a_better_parent_and_is_charted_with_it(laptop, tune, searched):
    warmed = tune(f"warm_start={searched.id}", "ranges.bias={min=3.0, max=5.0}")
    parent, job = job_of(laptop, searched), job_of(laptop, warmed)
    assert (job.parents, job.is_transfer_learning) == ([parent.name], False)
    assert (warmed.status, warmed.model) == ("declined", searched.model)
    assert any("No new trial beat" in warning for warning in warmed.warnings)

    trials, metrics = tuning_frames(job.name, laptop.clients, cache=False)
    assert list(trials["job"]) == [parent.name] * 3 + [job.name] * 2
    last = metrics.query("metric == 'validation:loss'").groupby("trial")["value"].last()
    assert dict(last) == dict(trials.set_index("trial")["objective"].dropna())
    assert {"CPUUtilization", "MemoryUtilization"} <= set(metrics["metric"])
    drawn = tuning_chart(job.name, laptop.clients, trials_only=True).datasets["trials"]
    assert [row["trial"] for row in drawn] == list(trials["trial"])


@pytest.mark.parametrize(
    ("setting", "said"),
    [("objective=validation:accuracy", "keeps its parents' objective"), ("warm_start=other", "is no run")],
)
def test_a_warm_start_that_cannot_work_starts_no_job(tune, searched, setting, said):
    refused = tune(f"warm_start={searched.id}", "ranges.bias=[1, 2]", setting)
    assert said in refused.reasons[0]
    assert not any(step.jobs for step in refused.steps)


@pytest.mark.long
def test_after_new_images_a_heads_parent_only_steers_the_search(laptop, shapes, tmp_path):
    parent = job_of(laptop, run(laptop, shapes, "steered", [], status=0))
    assert all(trial.values.keys() == {"l2", "label_smoothing"} for trial in parent.trials)
    settings = [f"tuning.warm_start={parent.name}", "tuning.ranges.l2=[1.0, 3.0]"]
    warmed = run(laptop, write_shapes(tmp_path, seeds=range(24)), "steered", settings, status=0)
    job = job_of(laptop, warmed)
    assert (job.parents, job.is_transfer_learning) == ([parent.name], True)
    assert best_trial(laptop.services, warmed).job == job.name
