"""Plays the Lambda runtime: import a handler once, then answer invocations from the daemon's pipe.

Arguments: the pipe's descriptor, the function's folder, and its layers' folders.
"""

import importlib
import json
import logging
import os
import sys
import time
import traceback
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any


@dataclass
class Context:
    aws_request_id: str
    invoked_function_arn: str
    deadline: float
    function_name: str = field(default_factory=lambda: os.environ["AWS_LAMBDA_FUNCTION_NAME"])
    function_version: str = "$LATEST"
    memory_limit_in_mb: str = field(default_factory=lambda: os.environ["AWS_LAMBDA_FUNCTION_MEMORY_SIZE"])
    log_group_name: str = field(default_factory=lambda: os.environ["AWS_LAMBDA_LOG_GROUP_NAME"])
    log_stream_name: str = field(default_factory=lambda: os.environ["AWS_LAMBDA_LOG_STREAM_NAME"])
    identity: None = None
    client_context: None = None

    def get_remaining_time_in_millis(self) -> int:
        return max(int((self.deadline - time.time()) * 1000), 0)


def failure(error: Exception, name: str = "") -> bytes:
    traceback.print_exception(error)
    report = {
        "errorType": name or type(error).__name__,
        "errorMessage": str(error),
        "stackTrace": traceback.format_tb(error.__traceback__)[1:],
    }
    return json.dumps({"error": report}).encode()


def answer(handler: Any, invocation: dict[str, Any]) -> bytes:
    try:
        result = handler(invocation["event"], Context(**invocation["context"]))
    except Exception as error:
        return failure(error)
    try:
        return json.dumps({"result": result}).encode()
    except (TypeError, ValueError) as error:
        return failure(error, "Runtime.MarshalError")


def main(descriptor: str, code: str, *layers: str) -> None:
    pipe = Connection(int(descriptor))
    os.set_inheritable(pipe.fileno(), False)
    logging.basicConfig(format="[%(levelname)s] %(message)s")
    sys.path.insert(0, code)
    # A layer is built for Lambda's interpreter, so its compiled wheels must not hide this one's.
    sys.path.extend(layers)
    module, _, name = os.environ["_HANDLER"].rpartition(".")
    try:
        handler = getattr(importlib.import_module(module.replace("/", ".")), name)
    except Exception as error:
        pipe.send_bytes(failure(error, "Runtime.ImportModuleError" if isinstance(error, ImportError) else ""))
        return
    pipe.send_bytes(b"{}")
    while True:
        reply = answer(handler, json.loads(pipe.recv_bytes()))
        sys.stdout.flush()
        pipe.send_bytes(reply)


if __name__ == "__main__":
    main(*sys.argv[1:])
