"""Confines the training job of a user's script to copies of its inputs, and takes its outputs back."""

import json
import posixpath
import tarfile
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

from nestling.aws.object_versions import erase, list_versions
from nestling.core.errors import InputError
from nestling.core.runs.run import Run
from nestling.core.storage.layout import RunKeys, S3Uri
from nestling.core.storage.sandbox import SandboxKeys, kept_copy
from nestling.pipeline.jobs.requests import Request, channel
from nestling.pipeline.services import Services

_THREADS = 16
# Serving imports, installs or loads these from a model's folder, under roles that a script must not get.
_RUN_BY_SERVING = ("code", "packages", "wheels", "neo-runtime", "compiled.onnx")


class Sandbox:
    def __init__(self, services: Services, run: Run) -> None:
        self._services, self._bucket, self._run = services, services.bucket, RunKeys(run.id)
        self._keys = SandboxKeys(run.id, run.manifest.version_id)

    def confine(self, request: Request) -> Request:
        """Copy a training job's inputs in. Returns its request, with the script's role and those copies."""
        uri, keys = self._bucket.uri, self._keys
        code = f"{keys.inputs}script.tar.gz"
        copies, channels = {code: self._run.script}, []
        for each in request["InputDataConfig"]:
            folder = f"{keys.inputs}{each['ChannelName']}/"
            files = self._files(each["DataSource"]["S3DataSource"])
            copies |= {folder + name: key for name, key in files.items()}
            channels.append(each | channel(each["ChannelName"], uri(folder)))
        self._copy(copies)
        confined = request | {"RoleArn": self._services.stack.script_role, "InputDataConfig": channels}
        for section, field, key in (
            ("HyperParameters", "sagemaker_submit_directory", code),
            ("CheckpointConfig", "S3Uri", keys.checkpoints),
            ("OutputDataConfig", "S3OutputPath", self._output(self._run.training)),
            ("DebugHookConfig", "S3OutputPath", self._output(self._run.debugger)),
            ("ProfilerConfig", "S3OutputPath", self._output(self._run.debugger)),
        ):
            if section in request:
                confined[section] = request[section] | {field: uri(key)}
        return confined

    def close(self) -> None:
        """Copy the ended job's outputs to where no script can change them, and remove its inputs."""
        folders = map(self._output, (self._run.training, self._run.debugger))
        self._copy({kept_copy(key): key for folder in folders for key in self._bucket.keys(folder)})
        clients, bucket = self._services.clients, self._bucket.name
        erase(clients, bucket, list_versions(clients, bucket, self._keys.inputs))

    def require_no_code(self, model: str) -> None:
        """Refuse a model that holds anything that serving would run."""
        with tarfile.open(fileobj=self._bucket.open(S3Uri.parse(model).key), mode="r|gz") as archive:
            for member in archive:
                top = posixpath.normpath(member.name).partition("/")[0]
                is_plain = (member.isfile() or member.isdir()) and top not in ("", "..")
                if not is_plain or top.lower() in _RUN_BY_SERVING or top.lower().endswith(".so"):
                    raise InputError(
                        f"The script left {member.name!r} in SM_MODEL_DIR. A model may hold no link, and no "
                        "code that serving would run. Write it to SM_OUTPUT_DATA_DIR instead."
                    )

    def _output(self, folder: str) -> str:
        return self._keys.outputs + folder.removeprefix(self._run.prefix)

    def _files(self, source: Request) -> dict[str, str]:
        """A channel's keys, by the names that the job gets them under."""
        key = S3Uri.parse(source["S3Uri"]).key
        if source["S3DataType"] == "ManifestFile":
            head, *names = json.load(self._bucket.open(key))
            return {name: S3Uri.parse(head["prefix"]).key + name for name in names}
        return {each.removeprefix(f"{posixpath.dirname(key)}/"): each for each in self._bucket.keys(key)}

    def _copy(self, sources: Mapping[str, str]) -> None:
        """`sources` has the key to copy from, for each key to copy to."""
        with ThreadPoolExecutor(_THREADS) as pool:
            list(pool.map(self._bucket.copy, sources.values(), sources))
