"""What MLflow is given of a run's result: its test metrics, its evaluation's files, and its model."""

import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path

import numpy as np

from nestling import serving
from nestling.core.models.redaction import redact_model
from nestling.core.storage.archives import digest
from nestling.core.tasks.documents import BaseEvaluation
from nestling.core.tasks.review import REVIEWS
from nestling.serving.answers import GoodClass
from nestling.serving.card import Card
from training.tracking.journal import JournalEntry
from training.tracking.server import mlflow

MAX_PLOTTED_CLASSES = 50
_MODEL_REQUIREMENTS = ("imagecodecs", "mlflow", "numpy", "onnxruntime", "pandas", "pillow", "tifffile")


def evaluation_metrics(evaluation: BaseEvaluation, milliseconds: int) -> JournalEntry:
    name, headline = evaluation.measure.replace(" ", "_"), evaluation.headline
    test = {
        name: headline.value,
        f"{name}_low": headline.low,
        f"{name}_high": headline.high,
        **evaluation.figures,
        "unknown_rate": evaluation.unknown_rate,
        "images": evaluation.test_images,
    }
    if report := evaluation.policy:
        test |= {"cost": report.test.cost, "review_rate": report.test.review}
    metrics = {f"test:{key}": value for key, value in test.items()}
    if footprint := evaluation.footprint:
        metrics |= {f"model:{key}": value for key, value in footprint}
    if teacher := evaluation.teacher:
        metrics[f"teacher:{name}"] = teacher.teacher
    if (comparison := evaluation.comparison) and comparison.headlines:
        metrics |= {
            f"live:{name}": comparison.headlines[1],
            "live:fixed": comparison.fixed,
            "live:broken": comparison.broken,
        }
    return JournalEntry(milliseconds=milliseconds, metrics=metrics)


def write_evaluation(evaluation: BaseEvaluation, folder: Path) -> None:
    folder.mkdir()
    (folder / "evaluation.json").write_text(evaluation.model_dump_json(indent=2), encoding="utf-8")
    matrix = REVIEWS[evaluation.task].confusion_matrix(evaluation)
    if matrix and len(matrix) <= MAX_PLOTTED_CLASSES:
        _plot_confusion(matrix, folder / "confusion.png")


def _plot_confusion(matrix: dict[str, dict[str, int]], path: Path) -> None:
    from matplotlib.figure import Figure

    classes = list(matrix)
    counts = np.array([[row.get(name, 0) for name in classes] for row in matrix.values()])
    side = 4 + 0.3 * len(classes)
    figure = Figure((side, side), layout="constrained")
    axes = figure.subplots()
    axes.imshow(counts, cmap="Blues")
    # Without parse_math a class called $5-$10 would be typeset as a formula.
    names = [name[:30] for name in classes]
    axes.set_xticks(range(len(classes)), names, rotation=45, ha="right", parse_math=False)
    axes.set_yticks(range(len(classes)), names, parse_math=False)
    axes.set(xlabel="predicted", ylabel="true", title="Test images")
    for row, column in np.argwhere(counts):
        colour = "white" if counts[row, column] > counts.max() / 2 else "black"
        axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour)
    figure.savefig(path)


def save_model(model: Path, destination: Path) -> None:
    """Saves a model in MLflow's pyfunc format, which loads without nestling. It redacts `model` first."""
    code = Path(serving.__file__).parent
    sources = sorted(code.rglob("*.py"))
    # Python imports a name once, so models made by different code must not share one.
    name = f"nestling_{digest([path.read_text(encoding='utf-8') for path in sources])[:10]}"
    with tempfile.TemporaryDirectory() as scratch:
        package = Path(scratch, name)
        shutil.copytree(code, package, ignore=shutil.ignore_patterns("__pycache__", "*.txt"))
        mlflow.pyfunc.save_model(
            str(destination),
            loader_module=f"{name}.pyfunc",
            data_path=str(redact_model(model)),
            code_paths=[str(package)],
            mlflow_model=mlflow.models.Model(signature=_signature(Card.read(model))),
            pip_requirements=[f"{each}=={version(each)}" for each in _MODEL_REQUIREMENTS],
        )


def _signature(card: Card) -> "mlflow.models.ModelSignature":
    from mlflow.types.schema import Array, ColSpec, DataType, Map, Schema

    outputs = [
        ColSpec(DataType.string, "label"),
        ColSpec(DataType.double, "confidence"),
        ColSpec(DataType.boolean, "unknown"),
        ColSpec(DataType.boolean, "review"),
        ColSpec(Map(DataType.double), "probabilities"),
    ]
    types: dict[object, Array | DataType] = {list[str]: Array(DataType.string), float: DataType.double}
    outputs += [
        ColSpec(types[kind], name) for name, kind in card.answers.added_fields(GoodClass.of(card)).items()
    ]
    return mlflow.models.ModelSignature(Schema([ColSpec(DataType.binary, "image")]), Schema([*outputs]))
