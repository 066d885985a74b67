"""Neo's output, run by DLR. Untried: Neo exists only on AWS, so this follows DLR's documentation.

DLR is shipped inside the artifact that needs it, so no other endpoint depends on its installing.
"""

import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from .card import CARD_FILE, ModelError
from .images import Floats
from .threads import lock

RUNTIME_FOLDER = "neo-runtime"
# Without their dependencies, NumPy and Requests, which the serving image has.
RUNTIME = ("dlr==1.10.0", "distro==1.9.0")


def add_runtime(model: Path) -> None:
    target = model / RUNTIME_FOLDER
    command = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", str(target), *RUNTIME]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise ModelError(f"DLR, which runs Neo's output, could not be installed: {done.stderr[-300:]}")
    # DLR reports to Amazon as it is imported, before its own switch can be called, so write its file.
    (target / "dlr" / "counter" / "ccm_config.json").write_text('{"enable_phone_home": false}')


class NeoEngine:
    def __init__(self, folder: Path) -> None:
        if not (folder / RUNTIME_FOLDER).is_dir():
            raise ModelError(f"This model was compiled by Neo, and lacks the {RUNTIME_FOLDER} folder.")
        sys.path.append(str(folder / RUNTIME_FOLDER))
        from dlr import DLRModel

        # DLR takes any JSON file beside the library for its graph, so it gets a view without the card.
        self._view = tempfile.TemporaryDirectory()
        for file in folder.iterdir():
            if file.name not in (CARD_FILE, RUNTIME_FOLDER):
                Path(self._view.name, file.name).symlink_to(file.resolve())
        self._model = DLRModel(self._view.name, "cpu")
        self._running = lock()

    def run(self, image: Floats, alone: bool, more: Sequence[str] = ()) -> dict[str, Floats]:
        # A DLR model keeps its input and outputs in itself. Outputs come in the graph's order.
        with self._running:
            return dict(zip(("logits", "embedding"), self._model.run({"image": image}), strict=False))
