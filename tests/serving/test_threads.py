import json
import subprocess
import sys

from tests.containers.pins import ROOT

UNDER_GEVENT = """
from gevent import monkey
monkey.patch_all()
import json, sys, threading, gevent
from tests.serving.models import RED, encoded, plain
from nestling.serving import classifier, engines, inference

classifier.cores = lambda: 2
models = [call.get() for call in [gevent.spawn(inference.model_fn, sys.argv[1]) for _ in range(6)]]

# Only two images that are in the engine at the same moment get past this.
inside, run, pause = set(), engines.OnnxEngine.run, monkey.get_original("time", "sleep")
def meet(*arguments, **named):
    inside.add(threading.get_native_id())
    while len(inside) < 2:
        pause(0.01)
    return run(*arguments, **named)
engines.OnnxEngine.run = meet

bodies = [encoded(plain(RED)), encoded(plain(RED)), b"no image"]
calls = [gevent.spawn(inference.transform_fn, models[0], body, "image/png", None) for body in bodies]
statuses = [call.get().status_code for call in calls]
print(json.dumps([len(set(map(id, models))), statuses, threading.get_native_id() in inside]))
"""


def test_under_gevent_a_model_loads_once_and_requests_run_side_by_side(model_dir):
    command = [sys.executable, "-c", UNDER_GEVENT, model_dir]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300, check=True)
    assert json.loads(done.stdout.splitlines()[-1]) == [1, [200, 200, 400], False]
    assert "Traceback" not in done.stderr
