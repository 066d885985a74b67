import json
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest
from PIL import Image

from nestling.core.dataset.splits import DatasetRow, DatasetSummary, Span
from nestling.core.settings import Settings
from nestling.serving.card import Card
from nestling.serving.classifier import Classifier
from nestling.serving.postprocessing import Postprocessor
from nestling.serving.sessions import open_session
from training.backbones.prepared import BackboneRecord, Embedder
from training.diagnostics.history import TrainingHistory, parse_epoch
from training.export.graph import static_copy
from training.export.held_out import HeldOutAnswers
from training.train_job.main import main

CLASSES = ["red", "vert é"]
COLOURS = np.array([(220, 40, 40), (40, 220, 40)])
MEAN_COLOUR = """
<ir_version: 7, opset_import: ["": 12]>
colour (float[batch, 3, 224, 224] image) => (float[batch, 3] embedding) {
    embedding = ReduceMean<axes = [2, 3], keepdims = 0>(image)
}
"""


def photo(colour):
    return np.full((224, 224, 3), colour, np.uint8)


def write_plan(job, **settings):
    plan = {
        "run": "r1",
        "project": "p",
        "manifest": {"bucket": "b"},
        "settings": Settings(**settings).model_dump(),
    }
    (job / "plan/plan.json").write_text(json.dumps(plan))


@pytest.fixture
def job(tmp_path, monkeypatch):
    """Channels for telling red from green, with a backbone whose embedding is an image's mean colour."""
    for name in ("plan", "dataset", "backbone"):
        (tmp_path / name).mkdir()
        monkeypatch.setenv(f"SM_CHANNEL_{name.upper()}", str(tmp_path / name))
    for name, folder in {"MODEL": "model", "OUTPUT": "output", "OUTPUT_DATA": "output/data"}.items():
        monkeypatch.setenv(f"SM_{name}_DIR", str(tmp_path / folder))
    write_plan(tmp_path)
    onnx.save(onnx.parser.parse_model(MEAN_COLOUR), tmp_path / "backbone/backbone.onnx")
    record = BackboneRecord(name="colour", origin="test", sha256="abc", embedding_size=3)
    (tmp_path / "backbone/backbone.json").write_text(record.model_dump_json())

    embedder, random = Embedder(tmp_path / "backbone"), np.random.default_rng(0)
    span = Span(shard="s", offset=0, length=1)
    splits = {"train": 40, "validation": 20}
    for split, count in splits.items():
        labels = np.arange(count) % 2
        colours = COLOURS[labels] + random.integers(-30, 30, (count, 3))
        np.save(tmp_path / f"dataset/{split}.npy", [embedder.embed(photo(colour)) for colour in colours])
        rows = (DatasetRow(sha256="0", uri="u", label=label, pixels=span, thumbnail=span) for label in labels)
        (tmp_path / f"dataset/{split}.jsonl").write_text(
            "".join(f"{row.model_dump_json()}\n" for row in rows)
        )
    summary = DatasetSummary(digest="d1", classes=CLASSES, splits=splits, class_counts={}, backbone_key="k1")
    (tmp_path / "dataset/dataset.json").write_text(summary.model_dump_json())
    return tmp_path


def test_the_job_leaves_a_model_that_serves_and_describes_itself(job):
    main(["--model_dir", "s3://ignored"])
    classifier = Classifier.load(job / "model")
    answers = classifier.predict(map(photo, [*COLOURS, (0, 0, 255)]))
    assert answers.labels[:2].tolist() == [0, 1]
    assert answers.unknown.tolist() == [False, False, True]
    card = classifier.card
    assert (card.classes, card.backbone_key) == (CLASSES, "k1")
    assert card.lineage["weights"] == {"name": "colour", "origin": "test", "sha256": "abc"}
    assert (card.lineage["run"], card.lineage["dataset"]["digest"]) == ("r1", "d1")
    assert Settings(**card.lineage["settings"]) == Settings()
    held = HeldOutAnswers.read(job / "model")
    assert (held.rows.tolist(), held.probabilities.argmax(axis=1).tolist()) == (list(range(60)), [0, 1] * 30)


def test_the_graph_can_be_cut_at_the_embedding_and_made_static(job):
    main(["--l2", "0.1"])
    model = onnx.load(job / "model/model.onnx")
    head = onnx.utils.Extractor(model).extract_model(["embedding"], ["logits"])
    embeddings = Embedder(job / "backbone").embed(photo(COLOURS[0]))[None]
    (logits,) = open_session(head.SerializeToString()).run(None, {"embedding": embeddings})
    whole = Classifier.load(job / "model").predict([photo(COLOURS[0])])
    assert np.array_equal(
        Postprocessor.load(job / "model")
        .postprocess({"logits": logits, "embedding": embeddings})
        .probabilities,
        whole.probabilities,
    )

    model.graph.output.reverse()
    static = open_session(static_copy(model).SerializeToString())
    assert [(end.name, end.shape) for end in static.get_outputs()] == [
        ("logits", [1, 2]),
        ("embedding", [1, 3]),
    ]
    assert model.graph.input[0].type.tensor_type.shape.dim[0].dim_param == "batch"


def test_metrics_are_printed_for_sagemaker_and_kept_in_the_history(job, capsys):
    main(["--l2", "0.1"])
    lines = capsys.readouterr().out.splitlines()
    history = TrainingHistory.model_validate_json((job / "output/data/history.json").read_bytes())
    printed = [epoch for epoch in map(parse_epoch, lines) if epoch]
    assert [epoch.epoch for epoch in printed] == list(range(1, len(history.epochs) + 1))
    assert printed[-1].metrics == pytest.approx(history.epochs[-1].metrics, rel=1e-3)
    assert history.epochs[-1].train.loss < history.epochs[0].train.loss
    assert lines[-1] == (
        f"kept l2=0.1 validation:loss={history.validation.loss:.6g} "
        "validation:accuracy=1 validation:balanced_accuracy=1"
    )
    assert (job / "output/data/training.log").read_text().splitlines() == lines


def test_the_job_leaves_plots_a_summary_and_a_marker(job):
    main(["--l2", "0.1"])
    output = job / "output/data"
    assert {Image.open(output / name).format for name in ("loss.png", "accuracy.png")} == {"PNG"}
    assert "8 parameters in 2 operations" in (output / "summary.txt").read_text()
    assert (output / "SUCCESS").exists()
    assert not (output / "FAILURE").exists()


@pytest.mark.parametrize("arguments", [["--l2", "-1"], ["--dropout", "1"], ["--epochs", "2.5"]])
def test_a_hyperparameter_out_of_range_is_refused_by_name(job, arguments):
    with pytest.raises(SystemExit, match=arguments[0][2:]):
        main(arguments)


def test_the_same_inputs_give_the_same_files(job):
    def files():
        main([])
        return {path.name: path.read_bytes() for path in (job / "model").iterdir()}

    assert files() == files()


def test_an_unknown_rate_of_zero_marks_nothing(job):
    write_plan(job, model={"unknown_rate": 0})
    main(["--l2", "0.1"])
    assert Card.read(job / "model").calibration.unknown_threshold is None
    assert not Classifier.load(job / "model").predict([photo((0, 0, 255))]).unknown.any()


@pytest.mark.parametrize(
    ("name", "old", "new", "reason"),
    [
        ("dataset/validation.jsonl", r"(?s).*", "", "validation split has no images"),
        ("dataset/train.jsonl", r"\A.*\n", "", "each of the 39 lines"),
        ("dataset/train.jsonl", '"label":1', '"label":0', "no image of vert é"),
        ("backbone/backbone.json", ":3", ":512", "have 3 values"),
    ],
)
def test_unusable_input_fails_with_its_reason(job, name, old, new, reason):
    (job / name).write_text(re.sub(old, new, (job / name).read_text()))
    with pytest.raises(SystemExit, match=reason):
        main([])
    assert reason in (job / "output/failure").read_text()
    assert reason in (job / "output/data/FAILURE").read_text()
    assert not (job / "output/data/SUCCESS").exists()


def test_an_unforeseen_error_leaves_its_reason_too(job):
    (job / "backbone/backbone.onnx").unlink()
    with pytest.raises(FileNotFoundError):
        main(["--l2", "0.1"])
    assert "backbone.onnx" in (job / "output/failure").read_text()


def test_a_kept_recipe_is_fitted_with_no_search_and_no_tensorflow(job):
    recipe = {"backbone": "colour", "size": 224, "why": "It is kept.", "tried": [], "images": 0}
    recipe |= {"heads": ["means"], "strengths": {"means": 0.45, "probe": 0.02}}
    plan = json.loads((job / "plan/plan.json").read_bytes())
    (job / "plan/plan.json").write_text(json.dumps(plan | {"keep": recipe}))
    program = (
        "import sys; sys.modules['tensorflow'] = None; from training.train_job.main import main; main([])"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
    made = json.loads((job / "output/data/recipe.json").read_bytes())
    assert [made[key] for key in ("heads", "strengths", "why")] == [
        ["means"],
        recipe["strengths"],
        "It is kept.",
    ]
    assert len(made["tried"]) == 1
    assert Classifier.load(job / "model").predict(map(photo, COLOURS)).labels.tolist() == [0, 1]

    (job / "plan/plan.json").write_text(json.dumps(plan | {"keep": recipe | {"heads": ["patches"]}}))
    main([])
    assert json.loads((job / "output/data/recipe.json").read_bytes())["heads"] != ["patches"]
