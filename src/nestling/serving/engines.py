"""The runtimes that a model's graph can be in, chosen by the files present."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from .card import CARD_FILE, ModelError
from .images import Floats
from .outputs import ANOMALY_SCORE, EMBEDDING, LOGITS
from .sessions import cores, open_session, ort
from .threads import lock

ORIGINAL_FILE = "model.onnx"
COMPILED_FILE = "compiled.onnx"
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
    if (folder / COMPILED_FILE).is_file():
        return OnnxEngine(folder / COMPILED_FILE)
    if compiler_of(folder) == NEO:
        return NeoEngine(folder)
    if (folder / ORIGINAL_FILE).is_file():
        return OnnxEngine(folder / ORIGINAL_FILE)
    raise ModelError(f"The model has no {ORIGINAL_FILE}, and no compiled graph.")


class OnnxEngine:
    """One core an image gives the most images a second; all cores on one image give the shortest wait."""

    def __init__(self, graph: Path) -> None:
        self._graph = graph
        self._sessions: dict[int, ort.InferenceSession] = {}
        self._opening = lock()
        session = self._session(threads=1)
        inputs = [entry.name for entry in session.get_inputs()]
        outputs = [entry.name for entry in session.get_outputs()]
        if inputs != ["image"] or LOGITS not in outputs:
            raise ModelError(f"{graph.name} must take image and give logits, not {inputs} and {outputs}.")
        self._outputs = [name for name in USUAL_OUTPUTS if name in outputs]

    def run(self, image: Floats, alone: bool, more: Sequence[str] = ()) -> dict[str, Floats]:
        session, names = self._session(cores() if alone else 1), list(dict.fromkeys([*self._outputs, *more]))
        return dict(zip(names, session.run(names, {"image": image}), strict=True))

    def _session(self, threads: int) -> ort.InferenceSession:
        with self._opening:
            if threads not in self._sessions:
                try:
                    self._sessions[threads] = open_session(self._graph, threads)
                except Exception as error:  # ONNX Runtime's errors share no narrower class.
                    raise ModelError(f"{self._graph.name} cannot be loaded: {error}") from error
            return self._sessions[threads]


class NeoEngine:
    """Neo's output, run by DLR. Untried: Neo exists only on AWS, so this follows DLR's documentation."""

    def __init__(self, folder: Path) -> None:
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
            return dict(zip(USUAL_OUTPUTS, self._model.run({"image": image}), strict=False))


def add_neo_runtime(model: Path) -> None:
    """Ships DLR inside the artifact that needs it, so that no other endpoint depends on its installing."""
    target = model / NEO_RUNTIME_FOLDER
    command = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", str(target), *NEO_RUNTIME]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise ModelError(f"DLR, which runs Neo's output, could not be installed: {done.stderr[-300:]}")
    # DLR reports to Amazon as it is imported, before its own switch can be called, so write its file.
    (target / "dlr" / "counter" / "ccm_config.json").write_text('{"enable_phone_home": false}')
