"""Runs one of the pipeline's requests under AWS's own container code."""

import json
import os
import posixpath
import signal
import socket
import subprocess
import tarfile
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from nestling.aws.bucket import Bucket
from nestling.core.storage.layout import S3Uri
from nestling.local import environment
from nestling.local.sagemaker import toolkit
from tests.containers.images import tools
from tests.containers.pins import HERE
from tests.e2e.laptop import eventually


class Container:
    """A folder for /opt/ml, and an image's environment, whose AWS calls all go to the laptop."""

    def __init__(self, laptop, image, root):
        self.laptop, self.image, self.root = laptop, image, root
        for folder in ("model", "output/data", "input/config", "config"):
            (root / folder).mkdir(parents=True)

    @property
    def log(self):
        return (self.root / "log").read_text()

    def inside(self, text):
        return text.replace("/opt/ml", str(self.root))

    def fetch(self, uri, path):
        source, folder = S3Uri.parse(uri), Path(self.inside(path))
        bucket = Bucket(self.laptop.clients, source.bucket)
        for key in bucket.keys(source.key):
            file = folder / key.removeprefix(posixpath.dirname(source.key) + "/")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(bucket.get(key))

    @contextmanager
    def started(self, command, variables):
        variables = {
            **environment.scrubbed(),
            **self.laptop.env,
            "PIP_CONFIG_FILE": os.devnull,
            **{name: self.inside(value) for name, value in variables.items()},
            "PATH": os.pathsep.join(map(str, [self.image, tools()[1], os.defpath])),
            "SAGEMAKER_BASE_DIR": str(self.root),
        }
        with (self.root / "log").open("w") as log:
            process = subprocess.Popen(
                list(map(self.inside, command)),
                env=variables,
                cwd=self.root,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def fetch_listed(self, uri, path):
        bucket = self.laptop.services.bucket
        start, *names = json.load(bucket.open(S3Uri.parse(uri).key))
        for name in names:
            self.fetch(start["prefix"] + name, posixpath.dirname(f"{path}/{name}"))

    def process(self, job):
        """Runs a processing job to its end, and returns its exit status."""
        for source in (each["S3Input"] for each in job["ProcessingInputs"]):
            self.fetch(source["S3Uri"], source["LocalPath"])
        hosts = {"current_host": "algo-1", "hosts": ["algo-1"]}
        (self.root / "config/resourceconfig.json").write_text(json.dumps(hosts))
        program = job["AppSpecification"]
        command = program["ContainerEntrypoint"] + program.get("ContainerArguments", [])
        with self.started(command, job["Environment"]) as process:
            return process.wait()

    def training(self, job):
        """Starts a training job as the TensorFlow image does. The toolkit looks its hosts' names up."""
        for channel in job["InputDataConfig"]:
            source = channel["DataSource"]["S3DataSource"]
            fetch = self.fetch_listed if source["S3DataType"] == "ManifestFile" else self.fetch
            fetch(source["S3Uri"], f"/opt/ml/input/data/{channel['ChannelName']}")
        files = {
            "hyperparameters": job["HyperParameters"],
            "inputdataconfig": toolkit.input_config(job),
            "resourceconfig": toolkit.resource_config(job, "localhost", ["localhost"]),
        }
        for name, document in files.items():
            (self.root / f"input/config/{name}.json").write_text(json.dumps(document))
        image = {"SAGEMAKER_TRAINING_MODULE": "sagemaker_tensorflow_container.training:main"}
        return self.started(["train"], job["Environment"] | image)

    @contextmanager
    def serving(self, archive, variables):
        """Yields the server's process and its address. No request has reached it yet."""
        with tarfile.open(archive) as model:
            model.extractall(self.root / "model", filter="data")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        # A socket's path must be short.
        with tempfile.TemporaryDirectory() as scratch:
            image = {"SAGEMAKER_BIND_TO_PORT": address, "TMPDIR": scratch, "HOME": scratch}
            with self.started(["python", str(HERE / "sklearn_server.py")], variables | image) as server:
                eventually(lambda: "Booting worker" in self.log or server.poll() is not None)
                assert server.poll() is None, self.log
                yield server, f"http://{address}"
