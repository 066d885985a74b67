"""Serving behind AWS's own nginx and gunicorn set-up, with the scikit-learn image's packages and no index."""

import io
import tarfile
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import urllib3

from nestling.core.runs.run import Plan
from nestling.core.settings import Settings
from nestling.core.storage.layout import RunKeys, S3Uri
from nestling.pipeline import batch as job
from nestling.pipeline.jobs.requests import Requests
from nestling.pipeline.jobs.verify import VerifyJob
from nestling.pipeline.jobs.wheels import trained_container
from tests.e2e.shapes import CLASSES, draw, write_shapes

pytestmark = [pytest.mark.long, pytest.mark.ci, pytest.mark.timeout(1800)]


def encoded(name):
    draw(name, 900).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def ask(address, body):
    headers = {"Content-Type": "application/x-image", "Accept": "application/json"}
    return urllib3.request("POST", f"{address}/invocations", body=body, headers=headers, timeout=300)


def labels_at_once(address):
    wanted = list(CLASSES) * 3
    with ThreadPoolExecutor(len(wanted)) as pool:
        replies = list(pool.map(lambda name: ask(address, encoded(name)), wanted))
    return [reply.json()["predictions"][0]["label"] for reply in replies], wanted


@pytest.fixture(scope="module")
def plan(offline, trained):
    return offline.bucket.read(RunKeys(trained["id"]).plan, Plan)


def test_a_release_starts_with_nothing_to_fetch_and_loads_its_model_once(offline, container, trained, plan):
    requests, verifier = Requests(offline.stack, "shapes", plan.code), container("serving")
    inputs = {"original": trained["model"], "known": offline.bucket.uri(RunKeys(trained["id"]).known)}
    verify = VerifyJob(requests, plan.settings.release, "replayed/", inputs).request("replayed")
    assert verifier.process(verify) == 0, verifier.log
    artifact = verifier.root / "processing/artifact/model.tar.gz"
    with tarfile.open(artifact) as archive:
        assert not [name for name in archive.getnames() if name.endswith(".whl")]
        assert not [member.name for member in archive if not member.mode & 0o004]

    host = container("serving")
    # As on serverless, pip has nowhere to install. Even root cannot make a folder inside a file.
    variables = {**requests.container("s3://unread/a", 7)["Environment"], "PIP_PREFIX": f"{artifact}/venv"}
    with host.serving(artifact, variables) as (server, address):
        answered, wanted = labels_at_once(address)
        assert answered == wanted
        assert urllib3.request("GET", f"{address}/ping").status == 200
        assert ask(address, b"no image").status == 400
        assert ask(address, encoded(CLASSES[0])).json()["version"] == 7
        worker = max(psutil.Process(server.pid).children(recursive=True), key=lambda p: p.memory_info().rss)
        main, *others = sorted(worker.threads())
        busy = [thread for thread in others if thread.user_time > 0]
        assert main.id == worker.pid
        assert len(busy) >= min(len(worker.cpu_affinity()), 2)
    assert (host.log.count("Booting worker"), host.log.count("Loaded the model")) == (1, 1)
    assert "Requirement already satisfied: onnxruntime" in host.log


def test_a_transform_installs_from_its_own_wheels_and_survives_a_bad_file(offline, container, trained, plan):
    model = trained_container(offline, "shapes", plan.code, trained["model"], 1)
    variables, host = model["Environment"] | {"SAGEMAKER_BATCH": "true"}, container("serving")
    archive = host.root / "trained.tar.gz"
    offline.bucket.download(S3Uri.parse(model["ModelDataUrl"]).key, archive)
    with host.serving(archive, variables) as (_, address):
        answered, wanted = labels_at_once(address)
        assert answered == wanted
        refused = ask(address, b"no image")
        assert (refused.status, list(refused.json())) == (200, ["error"])
    carried = sorted(path.name.partition("-")[0] for path in (host.root / "code/wheels").iterdir())
    assert set(carried) == {"flatbuffers", "imagecodecs", "onnxruntime", "protobuf", "tifffile"}


def test_a_batch_starts_on_a_laptop_with_no_index(laptop, offline, trained, tmp_path):
    laptop.put_images(write_shapes(tmp_path, seeds=[900]), "offline")
    source = S3Uri(offline.bucket.name, "offline/")
    batch = job.Batch("shapes", 1, source, job.list_images(offline, source))
    outcome = job.transform(offline, batch, Settings().processing, lambda name: None)
    assert not outcome.failure
    assert len(list(offline.bucket.keys(f"{outcome.output}answers/"))) == len(CLASSES)
