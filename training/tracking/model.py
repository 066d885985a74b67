"""A trained model in MLflow's pyfunc format, which loads without nestling."""

import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path

from nestling import serving
from nestling.core.storage.archives import digest
from nestling.serving.card import Card
from training.tracking.server import mlflow

_NEEDS = ("mlflow", "numpy", "onnxruntime", "pandas", "pillow")


def save_model(model: Path, destination: Path) -> None:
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
            data_path=str(model),
            code_paths=[str(package)],
            mlflow_model=mlflow.models.Model(signature=_signature(Card.read(model))),
            pip_requirements=[f"{need}=={version(need)}" for need in _NEEDS],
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
    outputs += [ColSpec(types[kind], name) for name, kind in card.answers.more_fields.items()]
    return mlflow.models.ModelSignature(Schema([ColSpec(DataType.binary, "image")]), Schema([*outputs]))
