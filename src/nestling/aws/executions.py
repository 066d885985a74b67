"""Executions of one state machine."""

import json
from typing import Any

from nestling.aws.clients import Clients, unless_duplicate, unless_missing

_MAX_REASON = 1000


class Executions:
    def __init__(self, clients: Clients, machine_arn: str) -> None:
        self._clients, self._machine = clients, machine_arn

    def start(self, name: str, payload: dict[str, Any]) -> None:
        """A name is used once, so starting twice starts one execution."""
        with unless_duplicate():
            self._clients["stepfunctions"].start_execution(
                stateMachineArn=self._machine, name=name, input=json.dumps(payload)
            )

    def status(self, name: str) -> str | None:
        with unless_missing():
            return str(
                self._clients["stepfunctions"].describe_execution(executionArn=self._arn(name))["status"]
            )
        return None

    def ending(self, name: str) -> str:
        """How it ended, in words. No state can catch some errors, so only the execution has their reason."""
        found = self._clients["stepfunctions"].describe_execution(executionArn=self._arn(name))
        reason = ": ".join(filter(None, [found.get("error"), found.get("cause")]))
        return found["status"] + (f" ({reason[:_MAX_REASON]})" if reason else "")

    def stop(self, name: str, cause: str) -> None:
        if self.status(name) == "RUNNING":
            self._clients["stepfunctions"].stop_execution(executionArn=self._arn(name), cause=cause)

    def _arn(self, name: str) -> str:
        return f"{self._machine.replace(':stateMachine:', ':execution:')}:{name}"
