"""Script mode: how SageMaker's training toolkit starts a script, and what it reports when that fails."""

import json
import re
import shlex
import socket
import sys
from contextlib import ExitStack
from typing import Any

from nestling.local.home import LOOPBACK
from nestling.local.messages import Document
from nestling.local.sagemaker.container import Container, cores
from nestling.local.sagemaker.storage import join

CODE = "/opt/ml/code"
OBJECTIVE = "_tuning_objective_metric"
_ERROR_NAME = re.compile(
    "Exception|(Arithmetic|Assertion|Attribute|Connection|EOF|FileNotFound|Import|Index|IO|Key|Lookup|Memory"
    "|ModuleNotFound|Name|NotImplemented|OS|Permission|Runtime|Syntax|Timeout|Type|Value|ZeroDivision"
    "|InvalidArgument|ResourceExhausted)Error"
)
_MOST_REASON = 1024


class ScriptFailure:
    """Where a script left no failure file, the toolkit reports its output from the first error's name on."""

    def __init__(self) -> None:
        self._text = ""

    def hear(self, line: str) -> None:
        if len(self._text) < _MOST_REASON and (self._text or _ERROR_NAME.search(line)):
            self._text += line.strip(" :") + "\n "

    def reason(self, exit_code: int | None, script: str) -> str:
        fields = f'ExitCode {exit_code}\nErrorMessage "{self._text.strip()}"\nCommand "python {script}"'
        return f"ExecuteUserScriptError:\n{fields}"[:_MOST_REASON]


def hyperparameters(record: Document) -> Document:
    return {name: _decoded(text) for name, text in record.get("HyperParameters", {}).items()}


def _decoded(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def resource_config(record: Document, host: str, hosts: list[str]) -> Document:
    return {
        "current_host": host,
        "hosts": hosts,
        "current_instance_type": record["ResourceConfig"]["InstanceType"],
        "network_interface_name": "lo",
    }


def input_config(record: Document) -> Document:
    default_mode = record["AlgorithmSpecification"]["TrainingInputMode"]
    return {
        channel["ChannelName"]: {
            "TrainingInputMode": channel.get("InputMode", default_mode),
            "S3DistributionType": channel["DataSource"]["S3DataSource"].get(
                "S3DataDistributionType", "FullyReplicated"
            ),
            "RecordWrapperType": "None",
            **({"ContentType": channel["ContentType"]} if "ContentType" in channel else {}),
        }
        for channel in record.get("InputDataConfig", [])
    }


def cluster(record: Document, size: int) -> list[str]:
    """An address for each host, if the job asks for TF_CONFIG."""
    if hyperparameters(record).get("sagemaker_multi_worker_mirrored_strategy_enabled") not in (True, "True"):
        return []
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(size)]
        return [f"{LOOPBACK}:{each.getsockname()[1]}" for each in held]


def launch(
    record: Document, container: Container, hosts: list[str], workers: list[str]
) -> tuple[list[str], dict[str, str]]:
    given, host = hyperparameters(record), container.root.name
    framework = {
        name: value for name, value in given.items() if name.startswith("sagemaker_") or name == OBJECTIVE
    }
    own = {name: given[name] for name in sorted(given.keys() - framework.keys())}
    if OBJECTIVE in given:
        output = record["OutputDataConfig"]["S3OutputPath"]
        own.setdefault("model_dir", join(output, record["TrainingJobName"], "model"))
    arguments = [
        word
        for name, value in own.items()
        for word in (("--" if len(name) > 1 else "-") + name, _argument(value))
    ]
    script = framework["sagemaker_program"]
    channels = {name: f"/opt/ml/input/data/{name}" for name in input_config(record)}
    settings = {
        "channels": sorted(channels),
        "current_host": host,
        "current_instance_type": record["ResourceConfig"]["InstanceType"],
        "hosts": hosts,
        "input_config_dir": "/opt/ml/input/config",
        "input_data_config": input_config(record),
        "input_dir": "/opt/ml/input",
        "log_level": 20,
        "model_dir": "/opt/ml/model",
        "module_dir": framework["sagemaker_submit_directory"],
        "module_name": script.removesuffix(".py"),
        "network_interface_name": "lo",
        "num_cpus": max(cores() // len(hosts), 1),
        "num_gpus": 0,
        "output_data_dir": "/opt/ml/output/data",
        "output_dir": "/opt/ml/output",
        "output_intermediate_dir": "/opt/ml/output/intermediate",
        "resource_config": resource_config(record, host, hosts),
        "user_entry_point": script,
    }
    whole = {
        **settings,
        "additional_framework_parameters": framework,
        "channel_input_dirs": channels,
        "hyperparameters": own,
        "is_master": host == hosts[0],
        "job_name": record["TrainingJobName"],
        "master_hostname": hosts[0],
    }
    values = {
        **settings,
        **{f"channel_{name}": folder for name, folder in channels.items()},
        **{f"hp_{name}": value for name, value in own.items()},
        "framework_params": framework,
        "hps": own,
        "training_env": whole,
        "user_args": arguments,
    }
    variables = {f"SM_{name.upper()}": _variable(value) for name, value in values.items()}
    search_path = [CODE, record.get("Environment", {}).get("PYTHONPATH")]
    variables["PYTHONPATH"] = ":".join(filter(None, search_path))
    if workers:
        task = {"type": "worker", "index": hosts.index(host)}
        variables["TF_CONFIG"] = json.dumps(
            {"cluster": {"worker": workers}, "environment": "cloud", "task": task}
        )
    if not script.endswith(".py"):
        return ["/bin/sh", script, *arguments], variables
    # The toolkit gives a shell these words unquoted. Only the home's own path must not be split.
    if all(shlex.quote(word) == word for word in [script, *arguments]):
        return ["python", script, *arguments], variables
    words = (shlex.quote(container.rewrite(w)) if shlex.quote(w) == w else w for w in [script, *arguments])
    return ["/bin/sh", "-c", f"exec {shlex.quote(sys.executable)} {' '.join(words)}"], variables


def _argument(value: Any) -> str:
    if isinstance(value, dict):
        return ",".join(f"{key}={item}" for key, item in sorted(value.items()))
    return "" if value is None else str(value)


def _variable(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), sort_keys=True)
