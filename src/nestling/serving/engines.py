"""The runtimes that a model's graph can be in, chosen by the files present."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

from .card import CARD_FILE, ModelError
from .images import Floats
from .outputs import ANOMALY_SCORE, EMBEDDING, LOGITS
from .sessions import cores, open_session, ort
from .threads import lock

ORIGINAL_FILE = "model.onnx"
COMPILED_FILE = "compiled.onnx"
HEAD_FILE = "head.onnx"
COMPILER_FILE = "compiler.json"
NEO = "SageMaker Neo"
NEO_RUNTIME_FOLDER = "neo-runtime"
# Without their dependencies, NumPy and Requests, which the serving image has.
NEO_RUNTIME = ("dlr==1.10.0", "distro==1.9.0")
# The outputs that every answer gets, if the graph has them. Neo's runtime knows them only by this order.
USUAL_OUTPUTS = (LOGITS, EMBEDDING, ANOMALY_SCORE)


class Engine(Protocol):
    def run(self, image: Floats, alone: bool, more: Sequence[str] = ()) -> dict[str, Floats]:
        """The outputs for a batch of one, with those of `more` that it can give.

        `alone` says that nothing else needs the cores.
        """


def compiler_of(folder: Path) -> str | None:
    """The name of the compiler whose output `folder` holds, if it holds any."""
    if (folder / COMPILED_FILE).is_file():
        try:
            return str(json.loads((folder / COMPILER_FILE).read_bytes())["compiler"])
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise ModelError(f"{COMPILED_FILE} needs a {COMPILER_FILE} that names its compiler.") from error
    if any(folder.glob("*.so")) and any(folder.glob("*.params")):
        return NEO
    return None


def load_engine(folder: Path) -> Engine:
    if (compiler := compiler_of(folder)) is None:
        if not (folder / ORIGINAL_FILE).is_file():
            raise ModelError(f"The model has no {ORIGINAL_FILE}, and no compiled graph.")
        return OnnxEngine(folder / ORIGINAL_FILE)

    def compiled(outputs: Sequence[str] = USUAL_OUTPUTS) -> Engine:
        return NeoEngine(folder, outputs) if compiler == NEO else OnnxEngine(folder / COMPILED_FILE, outputs)

    return HeadedEngine(folder / HEAD_FILE, compiled) if (folder / HEAD_FILE).is_file() else compiled()


def _open(graph: Path, threads: int) -> ort.InferenceSession:
    try:
        return open_session(graph, threads)
    except Exception as error:  # ONNX Runtime's errors share no narrower class.
        raise ModelError(f"{graph.name} cannot be loaded: {error}") from error


class HeadedEngine:
    """A compiled backbone, which versions share, and then one version's heads."""

    def __init__(self, head: Path, load_backbone: Callable[[Sequence[str]], Engine]) -> None:
        self._head = _open(head, threads=1)
        self._outputs = [entry.name for entry in self._head.get_outputs()]
        self._backbone = load_backbone([entry.name for entry in self._head.get_inputs()])

    def run(self, image: Floats, alone: bool, more: Sequence[str] = ()) -> dict[str, Floats]:
        outputs = self._backbone.run(image, alone)
        outputs |= zip(self._outputs, self._head.run(self._outputs, outputs), strict=True)
        return {name: outputs[name] for name in (*USUAL_OUTPUTS, *more) if name in outputs}


class OnnxEngine:
    """One core an image gives the most images a second; all cores on one image give the shortest wait."""

    def __init__(self, graph: Path, usual: Sequence[str] = USUAL_OUTPUTS) -> None:
        """Every run gives those of the `usual` outputs that the graph has. It must have the first."""
        self._graph = graph
        self._sessions: dict[int, ort.InferenceSession] = {}
        self._opening = lock()
        session = self._session(threads=1)
        inputs = [entry.name for entry in session.get_inputs()]
        outputs = [entry.name for entry in session.get_outputs()]
        if inputs != ["image"] or usual[0] not in outputs:
            raise ModelError(f"{graph.name} must take image and give {usual[0]}, not {inputs} and {outputs}.")
        self._outputs = [name for name in usual if name in outputs]

    def run(self, image: Floats, alone: bool, more: Sequence[str] = ()) -> dict[str, Floats]:
        session, names = self._session(cores() if alone else 1), list(dict.fromkeys([*self._outputs, *more]))
        return dict(zip(names, session.run(names, {"image": image}), strict=True))

    def _session(self, threads: int) -> ort.InferenceSession:
        with self._opening:
            if threads not in self._sessions:
                self._sessions[threads] = _open(self._graph, threads)
            return self._sessions[threads]


class NeoEngine:
    """Neo's output, run by DLR. Untried: Neo exists only on AWS, so this follows DLR's documentation."""

    def __init__(self, folder: Path, outputs: Sequence[str]) -> None:
        self._outputs = outputs
        if not (folder / NEO_RUNTIME_FOLDER).is_dir():
            raise ModelError(f"This model was compiled by Neo, and lacks the {NEO_RUNTIME_FOLDER} folder.")
        sys.path.append(str(folder / NEO_RUNTIME_FOLDER))
        from dlr import DLRModel

        # DLR takes any JSON file beside the library for its graph, so it gets a view without the card.
        self._view = tempfile.TemporaryDirectory()
        for file in folder.iterdir():
            if file.name not in (CARD_FILE, NEO_RUNTIME_FOLDER):
                Path(self._view.name, file.name).symlink_to(file.resolve())
        self._model = DLRModel(self._view.name, "cpu")
        self._running = lock()

    def run(self, image: Floats, alone: bool, more: Sequence[str] = ()) -> dict[str, Floats]:
        # A DLR model keeps its input and outputs in itself. Outputs come in the graph's order.
        with self._running:
            return dict(zip(self._outputs, self._model.run({"image": image}), strict=False))


def add_neo_runtime(model: Path) -> None:
    """Ships DLR inside the artifact that needs it, so that no other endpoint depends on its installing."""
    target = model / NEO_RUNTIME_FOLDER
    command = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", str(target), *NEO_RUNTIME]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise ModelError(f"DLR, which runs Neo's output, could not be installed: {done.stderr[-300:]}")
    # DLR reports to Amazon as it is imported, before its own switch can be called, so write its file.
    (target / "dlr" / "counter" / "ccm_config.json").write_text('{"enable_phone_home": false}')
