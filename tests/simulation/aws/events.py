"""EventBridge's two rules, and Lambda."""

import json
from types import SimpleNamespace

from functions import on_decision, on_manifest, release_steps, sweep, train_steps

_HANDLERS = {
    "on-manifest": on_manifest.handler,
    "on-decision": on_decision.handler,
    "train-steps": train_steps.handler,
    "release-steps": release_steps.handler,
    "sweep": sweep.handler,
}
_CONTEXT = SimpleNamespace(
    function_name="f", memory_limit_in_mb=512, invoked_function_arn="", aws_request_id="1"
)
# Lambda tries an event three times, and then leaves it in the dead-letter queue.
_PAUSES = (0, 60, 120)


class Events:
    def __init__(self, world):
        self._world, self._scheduler = world, world.scheduler

    def invoke(self, function, payload):
        """The function's process, once it has ended."""

        def handle():
            return json.loads(json.dumps(_HANDLERS[function](json.loads(json.dumps(payload)), _CONTEXT)))

        return self._scheduler.complete("function", f"{function} {payload.get('action', '')}".strip(), handle)

    def send(self, function, event, after=0.0, on_handled=lambda: None):
        def deliver():
            for pause in _PAUSES:
                self._scheduler.sleep(pause)
                if not self.invoke(function, event).error:
                    return on_handled()
            return self._world.note(f"an event for {function} goes to the dead-letter queue")

        self._scheduler.spawn("aws", f"event for {function}", deliver, after)

    def object_created(self, key, version_id):
        if key.startswith("manifests/"):
            self._emit("on-manifest", "Object Created", {"object": {"key": key, "version-id": version_id}})

    def package_changed(self, detail, on_handled=lambda: None):
        self._emit("on-decision", "SageMaker Model Package State Change", detail, on_handled)

    def _emit(self, function, kind, detail, on_handled=lambda: None):
        event = {"detail-type": kind, "time": f"{self._scheduler.now():%Y-%m-%dT%H:%M:%SZ}", "detail": detail}
        for delay in self._world.faults.deliveries():
            self.send(function, event, delay, on_handled)
