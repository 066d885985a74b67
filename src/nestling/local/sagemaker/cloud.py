"""Everything outside itself that the SageMaker service uses."""

import logging
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nestling.local.access import Access
from nestling.local.account import Account
from nestling.local.interpreters import Interpreters
from nestling.local.messages import Document, disk_is_full, invalid
from nestling.local.monitoring import MonitoringJournal
from nestling.local.sagemaker.records import Kind, Records
from nestling.local.sagemaker.schema import Schema
from nestling.local.sagemaker.storage import Storage

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Cloud:
    records: Records
    storage: Storage
    access: Access
    account: Account
    interpreters: Interpreters
    monitoring: MonitoringJournal
    work: Path
    require_room: Callable[[], None]
    publish: Callable[[str, str, str, Document], None]
    role_exists: Callable[[str], bool]
    alarm_states: Callable[[Iterable[str]], dict[str, str]]
    schema: Schema = field(default_factory=lambda: Schema("sagemaker"))

    def require_role(self, role: str) -> None:
        if not self.role_exists(role):
            raise invalid(f"Could not assume role {role}. Please ensure that the role exists.")

    def announce(self, kind: Kind, record: Document, **extra: Any) -> None:
        if kind.event:
            detail = self.schema.answer(f"Describe{kind.name}", record, milliseconds=True)
            self.publish("aws.sagemaker", kind.event, record[kind.arn_field], detail | extra)

    def conclude(self, kind: Kind, name: str, /, **changes: Any) -> Document:
        """Record how background work ended. Nobody could retry it, so this waits out a full disk."""
        while True:
            try:
                return self.records.update(kind, name, **changes)
            except Exception as error:
                if not disk_is_full(error):
                    raise
                log.warning("Waiting for free disk space to record the state of %s", name)
                time.sleep(2)
