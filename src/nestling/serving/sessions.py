"""ONNX Runtime sessions, set up alike wherever a graph runs."""

import os
from pathlib import Path

# ONNX Runtime reads this as it is imported. The caller's environment is then left as it was.
_TELEMETRY = "ORT_DISABLE_TELEMETRY"
_was_set = _TELEMETRY in os.environ
os.environ.setdefault(_TELEMETRY, "1")
import onnxruntime as ort  # noqa: E402

if not _was_set:
    del os.environ[_TELEMETRY]

__all__ = ["cores", "open_session", "ort"]
_CUDA = "CUDAExecutionProvider"


def cores() -> int:
    """The cores that this process may use, which in a container can be fewer than the machine's."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def open_session(graph: Path | bytes, threads: int = 1, gpu: bool = False) -> ort.InferenceSession:
    """A session that many threads may run at once, each run taking `threads` cores.

    With `gpu`, it runs on one if this build of ONNX Runtime and the host allow.
    """
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    # A spinning thread takes its core from the requests and the workers beside it.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # TF32 rounds so coarsely that cached embeddings would not match those that a CPU serves by.
    cuda = [(_CUDA, {"use_tf32": 0})] if gpu and _CUDA in ort.get_available_providers() else []
    return ort.InferenceSession(graph, options, providers=[*cuda, "CPUExecutionProvider"])
