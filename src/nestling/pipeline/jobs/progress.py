"""Logging each step's start and end. In a function, Powertools adds the run or the release to each line."""

import logging
from collections.abc import Iterable, Sequence

from nestling.core.runs.steps import Step

_log = logging.getLogger(__name__)


def log_changes(before: Iterable[Step], after: Iterable[Step], reasons: Sequence[str]) -> None:
    """Call it once `after` is stored, so that the log tells only of what holds."""
    for old, step in zip(before, after, strict=True):
        if step.started != old.started:
            _log.info("Step started", extra={"step": step.name})
        if step.status not in (old.status, "pending", "running"):
            explained = step.status != "done" or step.name == "gate"
            reason = "Earlier work was reused." if step.cached else " ".join(reasons) if explained else ""
            facts = {"step": step.name, "status": step.status, "seconds": step.seconds, "reason": reason}
            _log.info("Step ended", extra=facts)
