"""Jobs under the training toolkit that AWS publishes, with the TensorFlow image's packages and no index."""

import json
import signal

import pytest

from nestling.core.runs.run import Plan
from nestling.core.settings import merge, resolve
from nestling.core.storage.layout import RunKeys
from nestling.pipeline.train.data import Prepare, Process, Split
from nestling.pipeline.train.evaluation import Evaluate
from nestling.pipeline.train.training import Train
from nestling.serving.classifier import Classifier
from nestling.serving.images import resize
from tests.e2e.laptop import FAST, eventually
from tests.e2e.shapes import CLASSES, draw

pytestmark = [pytest.mark.long, pytest.mark.ci, pytest.mark.timeout(1800)]

TEXTS = {
    "spaced": "two words",
    "quoted": 'it\'s "so"',
    "shell": "a; echo $HOME `id`",
    "empty": "",
    "digit": "1",
}
SCRIPT = """
import json, os, signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: open(os.environ["SM_OUTPUT_DATA_DIR"] + "/told", "w"))
arguments = dict(zip(sys.argv[1::2], sys.argv[2::2]))
seen = [arguments, json.loads(os.environ["SM_HPS"]), os.environ["SM_HP_SPACED"]]
with open(os.environ["SM_OUTPUT_DATA_DIR"] + "/seen.json", "w") as file:
    json.dump(seen, file)
while os.path.exists(os.environ["SM_OUTPUT_DIR"] + "/linger"):
    open(os.environ["SM_OUTPUT_DIR"] + "/lingering", "w").close()
    time.sleep(0.1)
open(os.environ["SM_OUTPUT_DIR"] + "/failure", "w").write("The kettle is cold.")
sys.exit(3)
"""
SEEN = [{f"--{name}": text for name, text in TEXTS.items()}, TEXTS, "two words"]


def request(services, step, run_id):
    plan = services.bucket.read(RunKeys(run_id).plan, Plan)
    return step(services, services.runs.get(run_id), plan).request("replayed")


@pytest.fixture(scope="module")
def scripted(laptop, shapes, tmp_path_factory):
    """A run whose script has failed on the laptop."""
    source = tmp_path_factory.mktemp("source")
    (source / "own.py").write_text(SCRIPT)
    settings = [f"training.source_dir={source}", "training.entry_point=own.py"]
    settings += [f"training.hyperparameters.{name}={json.dumps(text)}" for name, text in TEXTS.items()]
    options = [word for setting in settings for word in ("--set", setting)]
    return laptop("run", shapes, "--project", "scripted", *FAST, *options, status=1)


@pytest.mark.parametrize("mode", ["head", "finetune"])
def test_training_makes_a_model_that_knows_its_classes(offline, container, trained, mode):
    plan = offline.bucket.read(RunKeys(trained["id"]).plan, Plan)
    changes = {"training": {"mode": mode, "epochs": 1, "unfreeze_blocks": 1}}
    plan.settings = resolve(merge(plan.settings.as_json(), changes))
    host = container("training")
    started = host.training(Train(offline, offline.runs.get(trained["id"]), plan).request("replayed"))
    (host.root / "input/data/plan/plan.json").write_text(plan.model_dump_json())
    with started as toolkit:
        assert toolkit.wait() == 0, host.log
    assert "Reporting training SUCCESS" in host.log
    assert json.loads((host.root / "output/data/history.json").read_text())["mode"] == mode
    model = Classifier.load(host.root / "model")
    answers = model.predict([resize(draw(name, 900), model.card.preprocessing) for name in CLASSES])
    assert [model.card.classes[row.argmax()] for row in answers.probabilities] == list(CLASSES)


def test_text_stays_text_and_the_reason_survives_as_on_the_laptop(offline, container, scripted):
    host = container("training")
    with host.training(request(offline, Train, scripted["id"])) as toolkit:
        assert toolkit.wait() == 1
    assert json.loads((host.root / "output/data/seen.json").read_text()) == SEEN
    assert (host.root / "output/failure").read_text() == "The kettle is cold."
    assert "The kettle is cold." in scripted["reasons"][0]


def test_the_toolkit_passes_no_sigterm_on(offline, container, scripted):
    host = container("training")
    (host.root / "output/linger").touch()
    with host.training(request(offline, Train, scripted["id"])) as toolkit:
        eventually(lambda: (host.root / "output/lingering").exists() or toolkit.poll() is not None)
        toolkit.terminate()
        assert toolkit.wait() == -signal.SIGTERM, host.log
        for _ in range(20):
            (host.root / "output/lingering").unlink()
            eventually((host.root / "output/lingering").exists, 60)
    assert not (host.root / "output/data/told").exists()


@pytest.mark.parametrize("step", [Prepare, Process, Split, Evaluate])
def test_a_processing_job_has_all_that_it_imports(offline, container, trained, step):
    host = container("training")
    assert host.process(request(offline, step, trained["id"])) == 0, host.log
