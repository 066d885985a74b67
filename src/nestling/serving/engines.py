"""The runtimes that a model's graph can be in, chosen by the files present."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from .card import ModelError
from .images import Floats
from .neo import NeoEngine
from .sessions import cores, open_session, ort
from .threads import lock

ORIGINAL_FILE = "model.onnx"
COMPILED_FILE = "compiled.onnx"
COMPILER_FILE = "compiler.json"
NEO = "SageMaker Neo"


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
        if inputs != ["image"] or "logits" not in outputs:
            raise ModelError(f"{graph.name} must take image and give logits, not {inputs} and {outputs}.")
        self._outputs = [name for name in ("logits", "embedding") if name in outputs]

    def run(self, image: Floats, alone: bool, more: Sequence[str] = ()) -> dict[str, Floats]:
        session, names = self._session(cores() if alone else 1), [*self._outputs, *more]
        return dict(zip(names, session.run(names, {"image": image}), strict=True))

    def _session(self, threads: int) -> ort.InferenceSession:
        with self._opening:
            if threads not in self._sessions:
                try:
                    self._sessions[threads] = open_session(self._graph, threads)
                except Exception as error:  # ONNX Runtime's errors share no narrower class.
                    raise ModelError(f"{self._graph.name} cannot be loaded: {error}") from error
            return self._sessions[threads]
